from itertools import combinations

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import ptok
from ptok.dataset import Dataset
from ptok.job import Job
from ptok_depth.maps import read_depth
from ptok_depth.markers import choose_points
from support import SHARED, needs_shared, noise, rooms_config, save_rotated


def test_a_16_bit_ramp_survives_and_holes_are_never_nearest(tmp_path):
    ramp = np.tile(np.linspace(500, 60000, 400).astype(np.uint16), (3, 1))
    ramp[0, :2] = 0, 65535
    Image.fromarray(ramp).save(tmp_path / "ramp.png")
    depth = read_depth(tmp_path / "ramp.png", "farther")
    assert np.isnan(depth).sum() == 2 and np.isnan(depth[0, :2]).all()
    assert (np.diff(depth[1]) < 0).all() and (depth[1, 0], depth[1, -1]) == (1, 0)


def test_formats_agree(tmp_path):
    metres = np.random.default_rng(0).integers(500, 9000, (6, 8))
    Image.fromarray(metres.astype(np.uint16)).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", metres[None] / 1000)
    (tmp_path / "a.pfm").write_bytes(b"Pf\n8 6\n-1.0\n" + metres[::-1].astype("<f4").tobytes())
    expected = (1 / metres - 1 / metres.max()) / np.ptp(1 / metres)
    for name in ("a.png", "a.npy", "a.pfm"):
        np.testing.assert_allclose(read_depth(tmp_path / name, "farther"), expected, atol=1e-5)
    noise(8, 6).save(tmp_path / "colour.png")
    with pytest.raises(ptok.InputError, match="in colour"):
        read_depth(tmp_path / "colour.png", "nearer")


@needs_shared
@pytest.mark.parametrize("folder", ["kitti", "nyuv2_raw"])
def test_real_sensor_maps_keep_their_holes(folder):
    path = min((SHARED / "data/rgbd" / folder / "depth").iterdir())
    raw, depth = np.asarray(Image.open(path)), read_depth(path, "farther")
    assert np.array_equal(np.isnan(depth), raw == 0)
    assert raw.flat[np.nanargmax(depth)] == raw[raw > 0].min()


def photos_config(tiny, folder, specialist):
    data = {"type": "images", "images": str(folder), "holdout": 0, "specialists": [specialist]}
    return rooms_config(tiny, data={"photos": data}, tasks=[{"type": "relative-depth"}])


@pytest.mark.parametrize("orientation", range(2, 9))
def test_depth_files_follow_a_rotated_photo(tiny, tmp_path, orientation):
    upright = noise(30, 20).convert("L")
    (tmp_path / "photos").mkdir(), (tmp_path / "depth").mkdir()
    stored = save_rotated(upright, tmp_path / "photos" / "a.b.png", orientation)
    stored.save(tmp_path / "depth" / "a.b.png")
    files = {"type": "depth-files", "folder": str(tmp_path / "depth"), "larger": "nearer"}
    if orientation < 5:  # the shape does not tell the two frames apart
        with pytest.raises(ptok.InputError, match="frame: stored"):
            Dataset(Job(photos_config(tiny, tmp_path / "photos", files)))
        files["frame"] = "stored"
    (record,) = Dataset(Job(photos_config(tiny, tmp_path / "photos", files))).train["photos"]
    assert record.picture.load().convert("L").tobytes() == upright.tobytes()
    assert np.corrcoef(record.values["depth"].load().ravel(), np.ravel(upright))[0, 1] > 0.999


def test_a_depth_model_labels_photos_as_its_pipeline_does(tiny, tmp_path):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    neck = {
        "backbone_out_indices": [0, 1, 2, 3],
        "neck_hidden_sizes": [8] * 4,
        "fusion_hidden_size": 8,
    }
    torch.manual_seed(0)
    model = transformers.DPTForDepthEstimation(
        transformers.DPTConfig(image_size=32, initializer_range=0.3, **sizes, **neck)
    )
    model.head.head[-2].bias.data.fill_(1e4)  # above the final ReLU
    model.save_pretrained(tmp_path / "dpt")
    transformers.DPTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
        tmp_path / "dpt"
    )
    (tmp_path / "photos").mkdir()
    for n in range(3):
        noise(40 + 9 * n, 30, n).save(tmp_path / "photos" / f"{n}.png")
    config = photos_config(
        tiny, tmp_path / "photos", {"type": "depth-model", "model": str(tmp_path / "dpt")}
    )

    assert ptok.check(config)["estimated"]
    pipeline = transformers.pipeline("depth-estimation", str(tmp_path / "dpt"))
    for record in Dataset(Job(config)).train["photos"]:
        raw = pipeline(record.picture.load())["predicted_depth"].numpy()
        np.testing.assert_allclose(
            record.values["depth"].load(), (raw - raw.min()) / np.ptp(raw), atol=2e-3
        )
    assert not ptok.check(config)["estimated"]


def test_markers_are_apart_drawn_and_answered_from_the_depth(tiny):
    config = rooms_config(tiny)
    config["data"]["rooms"] |= {"limit": 24, "size": 112}
    job = Job(config)
    examples = [e for e in Dataset(job).examples(job.tasks[0], training=True) if e.mode == "cot"]
    assert {len(example.choices) for example in examples} == {2, 3, 4, 5}
    for example in examples:
        depth = example.spans[0].value.load().repeat(3, 0).repeat(3, 1)
        points = [
            tuple(map(int, p.strip("()").split(","))) for p in example.response[0].split()[1::2]
        ]
        assert example.answer == "ABCDE"[np.argmax([depth[y, x] for x, y in points])]
        for (x, y), (a, b) in combinations(points, 2):
            assert np.hypot(x - a, y - b) >= 20 and abs(depth[y, x] - depth[b, a]) >= 19.9 / 255
        image = example.pictures[0].load()
        for x, y in points:
            assert image.getpixel((x + 4, y)) == image.getpixel((x, y - 4)) == (255, 0, 0)
            assert image.getpixel((x - 4, y - 25)) == (0, 0, 0)


def test_no_marker_stands_on_missing_depth():
    depth = np.tile(np.linspace(0, 1, 336, dtype=np.float32), (336, 1))
    depth[:, 200:] = np.nan
    for seed in range(10):
        points = choose_points(depth, 5, 20, 20 / 255, np.random.default_rng(seed))
        assert len(points) == 5 and all(x < 200 for x, _ in points)


def test_the_steps_of_the_chain_of_thought_are_selectable(tiny):
    job = Job(rooms_config(tiny, tasks=[{"type": "relative-depth", "steps": ["depth"]}]))
    examples = [e for e in Dataset(job).training()["relative-depth"] if e.mode == "cot"]
    assert examples
    for example in examples:
        span, text = example.response
        assert text == f" Answer: {job.tasks[0].answer_from(example, span.value.load())}"
        assert job.tasks[0].answer_from(example, 1 - span.value.load()) != example.answer
