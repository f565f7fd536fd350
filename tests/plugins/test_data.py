import json
import shutil

import numpy as np
import pytest
from PIL import Image

import ptok
from ptok.dataset import Dataset
from ptok.job import Job
from support import (
    SHARED,
    needs_shared,
    noise,
    rooms_config,
    save_coco,
    save_hardblink,
    save_rotated,
)


def edit(folder, change):
    file = json.loads((folder / "coco.json").read_text())
    change(file)
    (folder / "coco.json").write_text(json.dumps(file))


def test_coco_boxes_zeros_and_crowds(tmp_path):
    spec = save_coco(tmp_path, 3)
    edit(tmp_path, lambda file: file["annotations"][-2].update(iscrowd=1))
    first, second, third = (
        r.values["objects"].load() for r in ptok.create("source", spec).records()
    )
    np.testing.assert_allclose(first["dog"], [[2.5 / 60, 4 / 48, 22.5 / 60, 34 / 48]])
    assert (len(first["cat"]), len(second["cat"]), set(third)) == (0, 1, {"dog"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.pop("images"), "no list 'images'"),
        (lambda file: file["annotations"][1].pop("bbox"), r"annotations\[1\], bbox"),
        (
            lambda file: file["annotations"][2].update(category_id=5),
            r"\[2\]: no category has the id 5",
        ),
        (lambda file: file["annotations"][2].update(image_id=5), "no image has the id 5"),
        (lambda file: file["annotations"][0].update(bbox=[9, 9, -2, 3]), "width, height"),
        (lambda file: file["images"][1].update(id=3), "two images have the id 3"),
        (lambda file: file["images"][1].update(width=500), r"1\.png is 67x48.*500x48"),
    ],
)
def test_a_bad_coco_row_is_named(tmp_path, change, message):
    spec = save_coco(tmp_path)
    edit(tmp_path, change)
    with pytest.raises(ptok.InputError, match=message):
        ptok.create("source", spec).records()


@pytest.mark.parametrize("frame", ["stored", "upright"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_pixels_and_boxes_share_one_orientation(tmp_path, orientation, frame):
    spec = save_coco(tmp_path, 1) | {"frame": frame if orientation < 5 else "auto"}
    upright = Image.new("RGB", (60, 40))
    upright.paste("white", (5, 4, 25, 14))
    stored = save_rotated(upright, tmp_path / "photos" / "0.png", orientation)
    labelled = stored if frame == "stored" else upright
    left, top, right, bottom = labelled.getbbox()
    edit(
        tmp_path,
        lambda file: file["images"][0].update(width=labelled.width, height=labelled.height),
    )
    edit(
        tmp_path,
        lambda file: file["annotations"][0].update(bbox=[left, top, right - left, bottom - top]),
    )
    (record,) = ptok.create("source", spec).records()
    assert record.picture.load().getbbox() == (5, 4, 25, 14)
    assert record.values["objects"].load()["dog"][0] * (60, 40, 60, 40) == pytest.approx(
        (5, 4, 25, 14)
    )


def test_an_image_folder_reads_photos_as_people_save_them(tmp_path):
    grey = Image.new("RGB", (8, 8), (100, 100, 100))
    (tmp_path / "été 2").mkdir()
    grey.convert("CMYK").save(tmp_path / "été 2" / "A B.JPG")
    grey.quantize().save(tmp_path / "palette.png")
    grey.save(tmp_path / "web.webp", lossless=True)
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (8, 8), (0, 0, 0, 155)).save(tmp_path / "alpha.png")
    (tmp_path / "._web.webp").write_text("a Mac's leftovers")
    (tmp_path / "notes.txt").write_text("no image")
    records = ptok.create("source", {"type": "images", "images": str(tmp_path)}).records()
    assert len(records) == 5
    for record in records:
        assert record.picture.load().getpixel((3, 3)) == pytest.approx((100,) * 3, abs=1), record.id


def test_copies_of_a_photo_never_straddle_the_split(tiny, tmp_path):
    for n in range(10):
        noise(8, 8, n).save(tmp_path / f"{n}.png")
        shutil.copy(tmp_path / f"{n}.png", tmp_path / f"{n} copy.png")
    data = {"photos": {"type": "images", "images": str(tmp_path), "holdout": 0.3}}
    dataset = Dataset(Job(rooms_config(tiny, data=data)))
    train, test = (
        {record.id[0] for record in side["photos"]} for side in (dataset.train, dataset.test)
    )
    assert (len(train), len(test), train & test) == (7, 3, set())


def test_hardblink_pairs_answers_by_id(tmp_path):
    folder = save_hardblink(tmp_path)
    benchmark = ptok.create("benchmark", {"type": "hardblink", "path": folder})
    file = next(folder.glob("answers/*3points*"))
    file.write_text(file.read_text() + "\n", "utf-8-sig", newline="\r\n")
    found = [(q.id, q.answer) for q in benchmark.questions(3)["depth"]]
    assert found == [("3/0", "A"), ("4/0", "A"), ("3/1", "C")]
    file.write_text('{"question_id": 0, "text": "(A)"}\n{oops\n')
    with pytest.raises(ptok.InputError, match="line 2 is not valid JSON"):
        benchmark.questions(None)


@needs_shared
def test_the_real_files_load_whole():
    coco = SHARED / "data/coco"
    spec = {
        "type": "coco",
        "annotations": coco / "instances_val2017.json",
        "images": coco / "val2017",
    }
    records = ptok.create("source", spec).records()
    assert len(records) == 1200
    assert sum(80 - len(record.values["objects"].load()) for record in records) == 31  # the crowds

    benchmark = ptok.create("benchmark", {"type": "hardblink", "path": SHARED / "data/hardblink"})
    questions = benchmark.questions(None)["depth"]
    answers = {question.pictures[0].name: question.answer for question in questions}
    assert len(answers) == 120
    for _, row in ptok.read_json_lines(SHARED / "data/hardblink/markers.jsonl"):
        assert (
            answers[str((SHARED / "data/hardblink" / row["image"]).resolve())] == row["answer"][1]
        )


def test_lvis_knows_only_the_counts_that_were_checked(tmp_path):
    spec = save_coco(tmp_path, 3) | {"type": "lvis"}

    def as_lvis(file):
        for image, incomplete in zip(file["images"], ([], [17], []), strict=True):
            image |= {"coco_url": f"x/val2017/{image.pop('file_name')}", "neg_category_ids": []}
            image["not_exhaustive_category_ids"] = incomplete
        file["categories"].append({"id": 5, "name": "bow_(weapon)"})
        file["images"][2]["neg_category_ids"] = [5]

    edit(tmp_path, as_lvis)
    records = ptok.create("source", spec).records()
    counts = [{k: len(v) for k, v in r.values["objects"].load().items()} for r in records]
    assert counts == [{"dog": 1}, {"dog": 1}, {"bow_(weapon)": 0, "cat": 2, "dog": 1}]


@needs_shared
def test_the_real_lvis_file_finds_its_photos():
    coco = SHARED / "data/coco"
    for images in (coco, coco / "val2017"):
        spec = {"type": "lvis", "annotations": coco / "lvis_subset.json", "images": images}
        assert len(ptok.create("source", spec).records()) == 64
