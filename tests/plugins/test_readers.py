"""VOC, YOLO, RGB-D and VLMEvalKit files, and ordinary files' habits."""

import base64
import csv
import json
import re
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

import ptok
from ptok.benchmarks import open_benchmark
from support import SHARED, needs_shared, noise, png, save_coco, save_rotated

NAMES = ["no", "traffic light", "zèbre"]


def records(kind, **options):
    return ptok.create("source", {"type": kind, **options}).records()


def voc(name, size, boxes):
    objects = "".join(
        f"<object><name>{category}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox>"
        "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part></object>"
        for category, (x, y, w, h) in boxes
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>{name}</filename>{size}{objects}</annotation>"


@pytest.fixture
def labelled(tmp_path):
    """The same random boxes in three formats. Many corners lie exactly on a bin's edge."""
    rng, coco = np.random.default_rng(0), {"images": [], "annotations": []}
    for name in ("images", "voc", "labels"):
        (tmp_path / name).mkdir()
    truth = []
    for n, (width, height) in enumerate([(672, 336), (640, 480), (336, 1008), (501, 333)]):
        Image.new("L", (width, height), n).save(tmp_path / f"images/{n}.PNG")
        corners = rng.integers(1, [width // 2, height // 2] * 2, (20 * (n > 0), 4)).tolist()
        boxes = list(zip(rng.integers(3, size=20).tolist(), corners, strict=False))
        truth.append([sum(c == k for c, _ in boxes) for k in range(3)])
        coco["images"].append({"id": n, "file_name": f"{n}.PNG", "width": width, "height": height})
        coco["annotations"] += [
            {"segmentation": [box], "image_id": n, "category_id": c, "bbox": box}
            for c, box in boxes
        ]
        named = [(NAMES[c], box) for c, box in boxes]
        (tmp_path / f"voc/{n}.xml").write_text(voc("old.jpg", (width, height), named), "utf-8")
        lines = [
            f"{c} {(x + w / 2) / width:.6f} {(y + h / 2) / height:.6f} "
            f"{w / width:.6f} {h / height:.6f}\r\n"
            for c, (x, y, w, h) in boxes
        ]
        if lines:
            (tmp_path / f"labels/{n}.txt").write_text("".join(lines), "utf-8-sig")
    coco["categories"] = [{"id": n, "name": name} for n, name in enumerate(NAMES)]
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    (tmp_path / "data.yaml").write_text(f"names: [{', '.join(NAMES)}]", "utf-8")
    return truth


def test_coco_voc_and_yolo_give_the_same_tokens(tmp_path, labelled):
    encode = ptok.create("token", {"type": "box-pixels"}).tokenizer.encode

    def tokens(kind, labels, **options):
        found = records(kind, annotations=tmp_path / labels, images=tmp_path / "images", **options)
        return {r.id: encode([r.values["objects"].load()[n] for n in NAMES]) for r in found}

    expected = tokens("coco", "coco.json")
    assert [[len(codes) // 4 for codes in spans] for spans in expected.values()] == labelled
    assert tokens("voc", "voc") == tokens("yolo", "labels") == expected
    (tmp_path / "data.yaml").unlink()
    with pytest.raises(ptok.InputError, match="Set `names`"):
        tokens("yolo", "labels")
    assert tokens("yolo", "labels", names=NAMES) == expected
    (tmp_path / "labels/classes.txt").write_text("\r\n".join([*NAMES, ""]), "utf-8-sig")
    assert tokens("yolo", "labels") == expected


def test_bad_voc_and_yolo_files_are_listed_together(tmp_path, labelled):
    (tmp_path / "voc/0.xml").write_text("<annotation>")
    (tmp_path / "voc/1.xml").write_text(voc("", (640, 480), [("cat", (9, 9, -5, 3))]))
    with pytest.raises(ptok.InputError, match=r"(?s)0\.xml is not valid.*1\.xml, object 1"):
        records("voc", annotations=tmp_path / "voc", images=tmp_path / "images")
    (tmp_path / "labels/1.txt").write_text("0 30 30 5 5\n\n7 .5 .5 .1 .1\n0 0,5 0,5 0,1 0,1")
    (tmp_path / "labels/9.txt").write_text("")
    with pytest.raises(ptok.InputError, match=r"(?s)1: a centre.*3: none.*4 is not.*no photo"):
        records("yolo", annotations=tmp_path / "labels", images=tmp_path / "images")


def test_yolo_boxes_turn_with_a_phone_photo(tmp_path):
    upright = Image.new("RGB", (60, 40))
    upright.paste("white", (6, 4, 30, 12))
    stored = save_rotated(upright, tmp_path / "a.png", 6)
    low, high = np.reshape(stored.getbbox(), (2, 2)) / stored.size
    (tmp_path / "a.txt").write_text(" ".join(map(str, [0, *(low + high) / 2, *high - low])))
    options = {"annotations": tmp_path, "images": tmp_path, "names": ["cat"]}
    (record,) = records("yolo", frame="stored", **options)
    np.testing.assert_allclose(record.values["objects"].load()["cat"], [[0.1, 0.1, 0.5, 0.3]])


@needs_shared
def test_the_real_voc_folder():
    folder = SHARED / "data/voc"
    found = records("voc", annotations=folder / "Annotations", images=folder / "JPEGImages")
    assert len(found) == 8
    for record in found:
        text = (folder / "Annotations" / record.id).with_suffix(".xml").read_text()
        for name, boxes in record.values["objects"].load().items():
            assert len(boxes) == text.count(f"<name>{name}</name>")


@pytest.mark.parametrize(
    ("photo", "depth", "patterns"),
    [
        ("color/{:04}.png", "depth/{:06}.png", {}),
        ("s/frame-{}.color.jpg", "s/frame-{}.depth.png", {}),
        ("RGB/rgb_{:05}.JPG", "Depth/sync_depth_{:05}.png", {}),
        ("left/{}.png", "gt/{}.png", {"photos": "left/*", "depth": "gt/*"}),
    ],
)
def test_rgbd_pairs_frames_by_name(tmp_path, photo, depth, patterns):
    for n in (2, 10, 11):
        millimetres = np.full((6, 12), 3000, np.uint16)
        millimetres[0, n], millimetres[1, 0] = 500, 0
        files = {
            photo: Image.new("RGB", (12, 6), (n * 20,) * 3),
            depth: Image.fromarray(millimetres),
        }
        for name, image in files.items():
            (path := tmp_path / name.format(n)).parent.mkdir(exist_ok=True)
            image.save(path)
    options = {"folder": tmp_path, "larger": "farther", **patterns}
    found = records("rgbd", **options)
    assert len(found) == 3
    for record in found:
        values = record.values["depth"].load()
        assert np.nanargmax(values) == round(record.picture.load().getpixel((0, 0))[0] / 20)
        assert np.isnan(values[1, 0])
    (tmp_path / depth.format(10)).unlink()
    with pytest.raises(ptok.InputError, match=re.escape(photo.format(10)) + " is not a pair"):
        records("rgbd", **options)


@needs_shared
@pytest.mark.parametrize(
    ("name", "count"), [("nyuv2", 18), ("nyuv2_raw", 3), ("kitti", 3), ("7scenes", 25)]
)
def test_the_real_rgbd_folders(name, count):
    folder = SHARED / "data/rgbd" / name
    found = records("rgbd", folder=folder, larger="farther")
    files = sorted(p for p in folder.rglob("*.png") if "depth" in p.parent.name + p.name)
    assert len(found) == count
    for record, file in zip(found, files, strict=True):
        depth = record.values["depth"].load().astype(np.float32)
        raw = np.asarray(Image.open(file).resize(depth.shape[::-1], Image.Resampling.NEAREST))
        valid = (raw > 0) & (raw < 65535)
        assert (valid == ~np.isnan(depth)).all()
        assert np.corrcoef(depth[valid], 1 / raw[valid])[0, 1] > 0.9999


def test_vlmevalkit(tiny, tmp_path):
    photos = [noise(250, 250, 0), noise(20, 20, 1)]  # the first is past csv's default cell limit
    large, small = (base64.b64encode(png(photo)).decode() for photo in photos)
    table = [
        ["index", "question", "hint", "A", "B", "C", "answer", "category", "image"],
        [0, 'Which "one"?', "", "None", "NA", "", "A", "x", 7],
        [7, "Two\nlines?", "Look.", "1", "2", "3", "C", "x", large],
        [8, "How many?", "", "", "", "", "2", "y", [small, large]],
    ]
    with (tmp_path / "set.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(table)
    found = open_benchmark(tmp_path / "set.tsv").questions(None)["all"]
    assert [(q.question, q.answer, q.split) for q in found] == [
        ('Which "one"?\n(A) None\n(B) NA', "A", "x"),
        ("How many?", "2", "y"),
        ("Hint: Look.\nTwo\nlines?\n(A) 1\n(B) 2\n(C) 3", "C", "x"),
    ]
    shown = [[picture.load().tobytes() for picture in q.pictures] for q in found]
    assert shown == [[photos[n].tobytes() for n in each] for each in ([0], [1, 0], [0])]
    assert ptok.evaluate(tiny, tmp_path / "set.tsv", limit=2)["n"] == 2
    for text, message in (
        ("index\timage\n0\t1", "no column `question`"),
        ("index\timage", "no rows"),
    ):
        (tmp_path / "set.tsv").write_text(text)
        with pytest.raises(ptok.InputError, match=message):
            ptok.evaluate(tiny, tmp_path / "set.tsv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"image,question,answer\na.png,Red, or blue?,red", "line 2 has 4 cells"),
        (b"image,question,answer,x\na.png,A?,b,\na.png,Red, or blue?,red,", "line 3 has 5 cells"),
        (b'image,question,answer\na.png,"Red?,red\na.png,Blue?,no', "line 2: a cell opens"),
        (b"image,question,answer,Answer\n", "two columns are called 'answer'"),
        (b"a.png,Red?,yes", "no header row"),
        (b"image,question,answer\n", "has no rows"),
        (b"image,question,answer\na.png,Caf\xe9?,yes", "Save it as UTF-8"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, message):
    (tmp_path / "q.csv").write_bytes(text)
    with pytest.raises(ptok.InputError, match=message):
        records("questions", file=tmp_path / "q.csv")


def test_names_are_found_as_windows_and_macos_find_them(tmp_path):
    (tmp_path / "My Photos").mkdir()
    noise(8, 8).save(tmp_path / "My Photos" / unicodedata.normalize("NFD", "Été 1.JPG"))
    for name in ("my photos\\été 1.jpg", "My\xa0Photos/Été 1.JPG\0"):
        (tmp_path / "q.csv").write_text(f"image;question;answer\n{name};Sun?;no", "utf-8")
        assert records("questions", file=tmp_path / "q.csv")[0].picture.size == (8, 8)


def test_a_broken_coco_file_is_named_by_its_own_line(tmp_path):
    spec = save_coco(tmp_path, 1)
    (tmp_path / "coco.json").write_text('{"segmentation": [[1,\n2]],\noops}')
    with pytest.raises(ptok.InputError, match="line 3"):
        ptok.create("source", spec).records()


def test_no_photo_is_passed_over(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "elsewhere").mkdir()
    Image.fromarray(np.full((4, 4), 0.4, np.float32)).save(tmp_path / "elsewhere/float.TIF")
    (tmp_path / "photos/link").symlink_to(tmp_path / "elsewhere")
    (record,) = records("images", images=tmp_path / "photos")
    assert record.picture.load().getpixel((0, 0)) == (102,) * 3
    (tmp_path / "photos/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(ptok.InputError, match=r"IMG_1\.HEIC .* Save it as JPEG"):
        records("images", images=tmp_path / "photos")


def test_a_huge_image_is_refused_by_its_header():
    data = png(noise(1, 1))
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + data[24:29]
    with pytest.raises(ptok.InputError, match="over 250,000,000 pixels"):
        ptok.Picture.of(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_conversations_with_embedded_images(tmp_path):
    datasets = pytest.importorskip("datasets")
    asked = [{"type": "image", "text": None}, {"type": "text", "text": "What?"}]
    said = [{"type": "text", "text": "Noise."}]
    turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
    table = datasets.Dataset.from_dict({"messages": [turns], "images": [[noise(9, 7)]]})
    table.save_to_disk(tmp_path)
    (record,) = records("conversations", dataset=str(tmp_path))
    user, assistant = record.values["conversation"].load()
    assert (user.parts, assistant.parts) == ((record.picture, "What?"), ("Noise.",))
    assert record.picture.load().tobytes() == noise(9, 7).tobytes()
