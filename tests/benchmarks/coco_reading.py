"""CPU time and peak memory to read a COCO file of train2017's size.

    python tests/benchmarks/coco_reading.py FOLDER

The first call writes the file into FOLDER: 118,000 images and 860,000 boxes with outlines. With
`limit: 200`, every image is a link to one photo.
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import ptok

IMAGES, BOXES = 118_000, 860_000


def write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    (folder / "photos").mkdir(parents=True)
    Image.new("RGB", (640, 480)).save(folder / "photo.jpg")
    images = []
    for n in range(IMAGES):
        name = f"{n:012d}.jpg"
        (folder / "photos" / name).symlink_to("../photo.jpg")
        links = dict.fromkeys(("coco_url", "flickr_url"), f"train2017/{name}")
        images.append({"id": n, "file_name": name, "width": 640, "height": 480, **links})
    categories = [{"id": n, "name": f"kind {n}"} for n in range(80)]
    outlines = [json.dumps([rng.uniform(0, 480, 48).round(2).tolist()]) for _ in range(1000)]
    with (folder / "coco.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        for n, box in enumerate(rng.uniform(1, 240, (BOXES, 4)).round(2)):
            row = {"area": box[2] * box[3], "iscrowd": 0, "image_id": n * 7919 % IMAGES}
            row |= {"bbox": box.tolist(), "category_id": n % 80, "id": n}
            file.write(f'{"," * bool(n)}{{"segmentation": {outlines[n % 1000]}, ')
            file.write(json.dumps(row)[1:])
        file.write("]}")


def main(folder: Path) -> None:
    if not (file := folder / "coco.json").exists():
        write(folder)
    spec = {"type": "coco", "annotations": file, "images": folder / "photos", "limit": 200}
    source, start = ptok.create("source", spec), time.process_time()
    count = len(source.records())
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{file.stat().st_size / 1e6:.0f} MB, {count} records: ", end="")
    print(f"{seconds:.1f} s of CPU, {peak / 1e6:.2f} GB at the peak")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
