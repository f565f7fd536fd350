"""Rebuild the tokenizer that `depth-vqvae` ships with.

    python examples/fit_depth_tokenizer.py instances_val2017.json val2017 OUT

It is fitted on rendered rooms, and on model-labelled depth of the COCO photos whose licence is
CC BY or freer. Their addresses are written to OUT/photos.txt, as credit.
"""

import argparse
import json
import tempfile
from pathlib import Path

import ptok

FREE = {4, 7, 8}  # COCO's ids: CC BY 2.0, no known restrictions, US government work

parser = argparse.ArgumentParser(description=__doc__)
for name in ("annotations", "images", "out"):
    parser.add_argument(name, type=Path)
parser.add_argument("--maps", type=Path, help="depth maps that are already made, by photo name")
parser.add_argument("--photos", type=Path, help="a photos.txt, to use only its photos")
parser.add_argument("--steps", type=int, default=16_000)
args = parser.parse_args()

listed = ptok.read_json(args.annotations)["images"]
photos = [photo for photo in listed if photo.get("license") in FREE]
if args.photos:  # the shipped tokenizer's own list
    photos = [photo for photo in photos if photo["flickr_url"] in args.photos.read_text().split()]
teacher = {"type": "depth-model", "model": "Intel/dpt-large"}
if args.maps:
    teacher = {"type": "depth-files", "folder": args.maps, "larger": "nearer"}

with tempfile.TemporaryDirectory() as scratch:
    chosen = Path(scratch, "free.json")
    chosen.write_text(json.dumps({"images": photos, "annotations": [], "categories": []}))
    source = {"type": "coco", "annotations": chosen, "images": args.images}
    data = {
        "photos": source | {"holdout": 0, "specialists": [teacher]},
        "rooms": {"type": "rooms", "seed": 1000, "limit": len(photos) // 4, "holdout": 0},
    }
    config = {
        "model": "unused",
        "tokens": {"depth": {"type": "depth-vqvae", "fit_steps": args.steps}},
        "data": data,
        "tasks": [{"type": "relative-depth", "name": name, "data": name} for name in data],
    }
    print(ptok.fit(config, "depth", args.out))
(args.out / "photos.txt").write_text("".join(f"{photo['flickr_url']}\n" for photo in photos))
