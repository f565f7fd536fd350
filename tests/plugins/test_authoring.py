"""Generated plugins and those in examples/, built and installed as a stranger's would be."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import ptok
from ptok.testing import check_config
from support import noise, refused, rooms_config, run, save_rotated

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/ptok-*"))
# The folder, the kind, and the name that its parts get.
GENERATED = [
    ("My_Maps", "grid", "my-maps"),
    ("ptok-no", "structured", "no"),
    ("360", "continuous", "360"),
]


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The generated projects, and a PYTHONPATH with them and the examples."""
    root = tmp_path_factory.mktemp("projects")
    for folder, kind, name in GENERATED:
        made = run("new-plugin", root / folder, "--kind", kind, "--json")
        assert json.loads(made.stdout)["name"] == name
    projects, site = [root / folder for folder, *_ in GENERATED], root / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    python("-m", "pip", "install", *offline, "--target", site, *projects, *EXAMPLES)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        ptok.plugins.cache_clear()
        yield projects, os.pathsep.join([str(site), *sys.path])
    ptok.plugins.cache_clear()


def test_their_own_tests_pass(installed):
    projects, path = installed
    options = ["-p", "no:cacheprovider", "-c", os.devnull]
    assert "9 passed" in python(
        "-B", "-m", "pytest", *options, *projects, *EXAMPLES, PYTHONPATH=path
    )


def test_they_leave_the_command_line_light(installed):
    code = "import sys, ptok.cli; ptok.cli.application(); print(*sys.modules)"
    loaded = set(python("-c", code, PYTHONPATH=installed[1]).split())
    assert {"ptok_my_maps", "ptok_normals"} <= loaded and not {"torch", "numpy"} & loaded


def test_generated_code_is_tidy_and_its_workflow_is_yaml(installed):
    projects, _ = installed
    for check in (["check", "--select", "B,E,F,UP"], ["format", "--check"]):
        python("-m", "ruff", *check, "--no-cache", "--line-length", "100", *projects)
    jobs = yaml.safe_load((projects[0] / ".github/workflows/release.yml").read_text())["jobs"]
    assert {"PTOK_SOURCE": "${{ vars.PTOK_SOURCE }}"} in [
        s.get("env") for s in jobs["build"]["steps"]
    ]


def test_generated_types_train_together_with_depth_and_boxes(installed, tiny, tmp_path):
    config, names = rooms_config(tiny, eval={"limit": 0}), [name for *_, name in GENERATED]
    config["tokens"] |= {name: {"type": name} for name in names}
    config["tokens"]["my-maps"] |= {"grid": 2, "fit_steps": 2}
    config["tasks"] += [{"type": name} for name in names]
    ptok.train(config, ["train.batch_size=12"], tmp_path / "run")
    lines = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    trained = {key.split("/")[0] for line in lines for key in json.loads(line)["mix"]}
    assert trained == {"relative-depth", "counting", *names}
    loaded = ptok.load(tmp_path / "run")
    for name in config["tokens"]:
        assert loaded.ask(noise(40, 30), "Where?", think=name).thoughts[0].token == name


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("depth", "representation 'depth' is given by plugin 'depth' (perception-tokens)"),
        ("Counting", "task 'counting' is given by"),
        ("serve", "a module ptok_serve already"),
        ("pixel", "spells its tokens <PIXEL_0>"),
        ("tiefe&höhe", "cannot name a Python package"),
        ("_", "cannot name a Python package"),
        ("mine", "is in use"),
    ],
)
def test_an_awkward_name_gets_one_message_and_writes_nothing(tmp_path, name, message):
    ptok.write_text(tmp_path / "mine/notes.txt", "mine")
    assert message in refused("new-plugin", tmp_path / name)
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "notes.txt"]


def save_people(folder):
    """Person N holds N % 3 hands up, and has no left eye. Photo 0 is stored sideways."""
    images, people = [], []
    for n in range(6):
        noise(60, 40, n).save(folder / f"{n}.png")
        images.append({"id": n, "file_name": f"{n}.png", "width": 60, "height": 40})
        joints = np.array([[10 + 2 * joint, 20 + joint, 2] for joint in range(17)])
        joints[1], joints[9 : 9 + n % 3, 1] = 0, 5
        people.append({"id": 100 + n, "image_id": n, "keypoints": joints.flatten().tolist()})
    save_rotated(noise(40, 60), folder / "0.png", 6)
    people.append({"id": 99, "image_id": 0, "keypoints": [0] * 51})
    ptok.write_json(folder / "people.json", {"images": images, "annotations": people})
    return {"type": "coco-keypoints", "annotations": f"{folder}/people.json", "images": str(folder)}


@pytest.mark.parametrize(
    ("name", "token"),
    [("masks", "mask"), ("normals", "normals"), ("keypoints", "pose")],
)
def test_each_examples_config_trains(installed, tmp_path, name, token):
    (folder,) = [each for each in EXAMPLES if each.name == f"ptok-{name}"]
    small = ["data.rooms.limit=6", "data.rooms.size=64", "data.rooms.holdout=2"]
    small += [f"tokens.{token}.fit_steps=2", f"tokens.{token}.grid=2"]
    if name == "keypoints":
        small = [f"data.people={json.dumps(save_people(tmp_path))}"]
    results = check_config(folder / "config.yaml", small)
    assert {row["mode"] for row in results["scores"]} == {"cot", "direct"}
    assert {row["token"] for row in results["thoughts"]} == {token}
    assert sum(len(file.read_text().splitlines()) for file in folder.rglob("*.py")) < 150


def test_keypoints_follow_their_photo_and_a_mirror_swaps_hands(installed, tmp_path):
    records = ptok.create("source", save_people(tmp_path)).records()
    sideways, one_up = (record.values["keypoints"].load() for record in records[:2])
    assert len(records) == 6 and np.isnan(one_up[1]).all()
    np.testing.assert_allclose(sideways[0], (1 - 20 / 40, 10 / 60), atol=1e-6)
    kind = ptok.create("representation", {"type": "keypoints"})
    mirrored = kind.turn(one_up, Image.Transpose.FLIP_LEFT_RIGHT)
    np.testing.assert_allclose(mirrored[10], (1 - 28 / 60, 5 / 40), atol=1e-6)
    examples = ptok.create("task", {"type": "raised-hands"}).examples(records[1:4], None, True)
    assert [each.answer for each in examples if each.mode == "cot"] == ["1", "2", "0"]


def normals_of(heights):
    down, right = np.gradient(heights)
    normals = np.stack([-right, down, np.ones_like(down)], -1)
    return normals / np.linalg.norm(normals, axis=-1, keepdims=True)


@pytest.mark.parametrize("turn", Image.Transpose)
def test_turned_normals_are_the_normals_of_the_turned_surface(installed, turn):
    heights = np.random.default_rng(0).random((5, 7), np.float32)
    turned = np.asarray(Image.fromarray(heights).transpose(turn))
    kind = ptok.create("representation", {"type": "normals"})
    np.testing.assert_allclose(kind.turn(normals_of(heights), turn), normals_of(turned), atol=1e-5)


def test_normals_are_read_from_pictures_and_arrays(installed, tmp_path):
    kind = ptok.create("representation", {"type": "normals"})
    normals = normals_of(np.random.default_rng(0).random((5, 7)))
    pixels = ((normals + 1) * 127.5).round().astype(np.uint8)
    pixels[0, 0], pixels[0, 1], normals[0, :2] = 0, 128, np.nan
    Image.fromarray(pixels).save(tmp_path / "map.png")
    np.save(tmp_path / "map.npy", normals)
    for name in ("map.png", "map.npy"):
        np.testing.assert_allclose(kind.read(tmp_path / name), normals, atol=0.01)
    assert kind.metrics([normals, None], [normals, normals])["degrees"] < 0.1
    for wrong, message in [
        (normals.transpose(2, 0, 1), r"shape is \(3, 5, 7\), not \(H, W, 3\)"),
        (pixels, "not within -1 to 1"),
        (np.zeros((2, 2, 3)), "no unit vectors"),
    ]:
        np.save(tmp_path / "wrong.npy", wrong)
        with pytest.raises(ptok.InputError, match=message):
            kind.read(tmp_path / "wrong.npy")


def test_a_tokenizer_is_fitted_on_a_tables_files_and_spells_them(installed, tiny, tmp_path):
    for n in range(2):
        noise(24, 16, n).save(tmp_path / f"{n}.png")
        np.save(tmp_path / f"{n}.npy", normals_of(np.random.default_rng(n).random((16, 24))))
    (tmp_path / "rows.csv").write_text("image,normals,again\n0.png,0.npy,0.npy\n1.png,1.npy,1.npy")
    token = {"type": "normals-vqvae", "grid": 2, "fit_steps": 2}
    config = {
        "model": tiny,
        "tokens": {"normals": token, "again": token | {"prefix": "AGAIN"}},
        "data": {"mine": {"type": "questions", "file": tmp_path / "rows.csv", "holdout": 0}},
        "tasks": [{"type": "custom"}],
    }
    ptok.fit(config, "normals", tmp_path / "fitted")
    spans = ptok.encode(tmp_path / "fitted", [tmp_path / "0.npy"])
    ptok.decode(tmp_path / "fitted", spans, tmp_path / "back")
    lengths = np.linalg.norm(np.load(tmp_path / "back/0.npy"), axis=-1)
    np.testing.assert_allclose(lengths, np.ones((320, 320)), atol=1e-4)


def test_a_rooms_floor_faces_up(installed):
    (record,) = ptok.create("source", {"type": "rooms", "limit": 1, "size": 64}).records()
    (normals,) = ptok.create("specialist", {"type": "room-normals", "size": 64}).label([record])
    floor = normals[-4:][record.values["instances"].load()[-4:] < 0]
    pitch = record.values["scene"].load().camera.pitch
    np.testing.assert_allclose(np.median(floor, 0), (0, np.cos(pitch), -np.sin(pitch)), atol=0.01)


@pytest.mark.parametrize("level", [1, 255])
def test_a_mask_is_whatever_is_not_black(installed, tmp_path, level):
    mask = np.eye(3, 4, dtype=np.uint8)
    Image.fromarray(mask * level).save(tmp_path / "mask.png")
    found = ptok.create("representation", {"type": "mask"}).read(tmp_path / "mask.png")
    assert found.tolist() == mask.tolist()
