"""A benchmark built from photos, and training images that a benchmark also has."""

import io
import json
import shutil
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

import ptok
from ptok import overlap
from ptok_depth.markers import marked
from support import SHARED, needs_shared, refused, rooms_config, run


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("markers")
    for name in ("photos", "maps"):
        (folder / name).mkdir()
    for number, room in enumerate(
        ptok.create("source", {"type": "rooms", "limit": 8, "size": 200}).records()
    ):
        room.picture.load().resize((300, 200)).save(folder / f"photos/{number}.jpg")
        np.save(folder / f"maps/{number}.npy", room.values["depth"].load() * (number > 0))
    teacher = {"type": "depth-files", "folder": str(folder / "maps"), "larger": "nearer"}
    arguments = ["--specialist", json.dumps(teacher), "--limit", 5, "--points", 2, "--points", 3]
    done = run("markers", folder / "photos", "--out", folder / "set", *arguments, "--json")
    photos = {
        "type": "images",
        "images": str(folder / "photos"),
        "holdout": 0,
        "specialists": [teacher],
    }
    return folder, json.loads(done.stdout), photos


def test_the_set_follows_hardblinks_rules(built):
    folder, made, _ = built
    rows = [json.loads(line) for line in (folder / "set/markers.jsonl").open()]
    assert len(rows) == sum(each["questions"] for each in made["sets"]) >= 6
    assert all(each["questions"] + each["too_flat"] == 5 for each in made["sets"])
    for row in rows:
        depth = np.load(folder / "maps" / row["photo"].replace("jpg", "npy")).astype(float)
        at = {
            n: depth[int((y + 0.5) * 200 / 336), int((x + 0.5) * 200 / 336)]
            for n, (x, y) in row["points"].items()
        }
        assert row["answer"] == f"({max(at, key=at.get)})"
        assert all(abs(a - b) >= 19.5 / 255 for a, b in combinations(at.values(), 2))
        for x, y in row["points"].values():
            assert 112 <= y < 224 and Image.open(folder / "set" / row["image"]).getpixel(
                (x + 4, y)
            ) == (255, 0, 0)


def test_its_maps_give_the_oracle_the_tool_and_the_thoughts_quality(built, tiny, tmp_path):
    config = rooms_config(
        tiny, tasks=[{"type": "relative-depth"}], eval={"limit": 0, "untrained": False}
    )
    config["data"]["rooms"]["seed"] = 5
    del config["tokens"]["boxes"]
    config["train"] = {"max_steps": 80, "batch_size": 4, "lr": 1e-2, "rows_lr": 0.1}
    results = ptok.evaluate(
        ptok.train(config, out=tmp_path), built[0] / "set", ablate="oracle", tool=True
    )
    assert [(row["arm"], row["mode"]) for row in results["scores"]] == [
        *(("model", mode) for mode in ("cot", "direct", "tool")),
        ("oracle", "cot"),
    ]
    assert {"mse", "span_accuracy", "agrees"} <= set(results["thoughts"][0]["metrics"])


def test_a_benchmarks_photos_are_left_out_of_training_or_else_of_the_score(built, tiny, tmp_path):
    folder, _, photos = built
    asked = {json.loads(line)["photo"] for line in (folder / "set/markers.jsonl").open()}
    config = rooms_config(tiny, data={"photos": photos}, tasks=[{"type": "relative-depth"}])
    del config["tokens"]["boxes"]
    clean = ptok.train(config, [f"eval.benchmarks=[{folder / 'set'}]"], tmp_path / "clean")
    (source,) = clean.folder.read_manifest()["data"]
    assert (source["left_out"], source["train"]) == (len(asked), 8 - len(asked))
    assert clean.results["scores"][0]["task"] == "hardblink"
    assert ptok.evaluate(clean, folder / "set")["seen"] == {}

    (tmp_path / "some").mkdir()
    shutil.copy(folder / "photos" / max(asked), tmp_path / "some")
    leaky = ptok.train(config, [f"data.photos.images={tmp_path / 'some'}"], tmp_path / "leaky")
    results = ptok.evaluate(leaky, folder / "set")
    assert results["seen"]["hardblink"] == clean.results["n"] - results["n"] > 0
    ptok.train(config, out=tmp_path / "all")
    assert "--keep-seen" in refused("eval", tmp_path / "all", folder / "set")
    assert (
        ptok.evaluate(tmp_path / "all", folder / "set", keep_seen=True)["n"] == clean.results["n"]
    )


@needs_shared
def test_real_photos_match_their_marked_copies_and_no_others():
    pictures = ptok.read_pictures(sorted((SHARED / "data/coco/val2017").iterdir())[:400])
    copies, rng = [], np.random.default_rng(0)
    for picture in pictures[:100]:
        file = io.BytesIO()
        marked(picture, rng.integers(30, 300, (5, 2)).tolist(), 336).load().save(
            file, "JPEG", quality=60
        )
        copies.append(ptok.Picture.of(file.getvalue()))
    found = overlap.matching(pictures, overlap.hashes(copies))
    assert found <= set(pictures[:100]) and len(found) >= 99
