import json
from collections import Counter

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

import ptok
from ptok.dataset import Dataset
from ptok.job import Job
from ptok_scenes.imagination import THINKING
from support import noise, png, refused, run, spatial_config

TOKEN = {"type": "vqgan-rgb", "image_size": 16, "codes": 8, "width": 8, "fit_steps": 3}
FIRST, SECOND, TARGET = (noise(24, 20, seed) for seed in range(3))
QUESTION = "Where is it?\nA: left\nB: right"


def table(file, rows):
    file.parent.mkdir(exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file


def read(file):
    records = ptok.create("source", {"type": "imagined", "file": file}).records()
    return [record.values["questions"].load()[0] for record in records]


def test_every_layout_gives_the_same_question(tmp_path):
    first, second, target = map(png, (FIRST, SECOND, TARGET))
    for name, image in (("a", FIRST), ("b", SECOND), ("t", TARGET)):
        image.save(tmp_path / f"{name}.png")
    outputs = ["<think>I see:</think><image_start>", "<image_end><answer>B</answer>"]
    released = {"instruction_list": [f"{THINKING}\n\n{QUESTION}"], "output_text_list": outputs}
    cell = {"bytes": second, "path": None}
    layouts = [
        released | {"image_list": [first, second, target], "num_input_images": 2},
        released | {"input_image_list": [first, second], "output_image_list": [target]},
        {
            "frame_0": first,
            "frame_1": cell,
            "frame_2": None,
            "topdown_map": target,
            "question": QUESTION,
            "answer": "B",
        },
        {
            "images": ["a.png", "b.png"],
            "target": "t.png",
            "question": "Where is it?",
            "choices": ["left", "right"],
            "answer": "right",
        },
        {
            "marked_image_no_arrow": cell,
            "new_perspective": target,
            "question_no_arrow": QUESTION,
            "answer": "(B)",
        },
        released | {"image_list": [second, target]},
    ]
    files = [table(tmp_path / f"{n}.parquet", [row]) for n, row in enumerate(layouts)]
    (tmp_path / "rows.jsonl").write_text(json.dumps(layouts[3]) + "\r\n", "utf-8-sig")
    for file, count in zip([*files, tmp_path / "rows.jsonl"], [2, 2, 2, 2, 1, 1, 2], strict=True):
        (row,) = read(file)
        *pictures, text = row["prompt"]
        assert [p.load().tobytes() for p in (*pictures, row["view"])] == [
            i.tobytes() for i in (FIRST, SECOND, TARGET)[2 - count :]
        ]
        assert (text, row["answer"], row["choices"]) == (QUESTION, "B", ("left", "right"))
    assert read(files[0])[0]["lead"] == "I see:"


def test_bad_rows_are_listed_together(tmp_path):
    FIRST.save(tmp_path / "a.png")
    rows = [
        {"question": "Why?", "answer": "1"},
        {"image": "a.png", "question": QUESTION, "answer": "up"},
    ]
    rows += [
        {"image": "a.png", "question": "Why?"},
        {"image": "b.png", "question": "Why?", "answer": 2},
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.raises(
        ptok.InputError, match=r"(?s)line 1 needs.*none of the choices.*neither.*b\.png"
    ):
        read(tmp_path / "rows.jsonl")


def test_rows_of_one_scene_stay_on_one_side(roomy, tmp_path):
    rows = [
        {"image": png(noise(9, 9, n)), "question": "Why?", "answer": "1", "scene": n % 4}
        for n in range(16)
    ]
    data = {"type": "imagined", "file": table(tmp_path / "rows.parquet", rows), "holdout": 1}
    config = spatial_config(roomy, "imagination", TOKEN) | {"data": {"rows": data}}
    dataset = Dataset(Job(config | {"tasks": [{"type": "imagination", "training": "label-only"}]}))
    assert list(Counter(record.scene for record in dataset.test["rows"]).values()) == [4]
    with pytest.raises(ptok.InputError, match="no target image"):
        ptok.check(config, ["tasks=[{type: imagination, training: imagination}]"])


def test_written_parquet_trains_and_is_scored_by_split_in_both_modes(roomy, tmp_path):
    config = spatial_config(roomy, "multiview-counting", TOKEN)
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    assert (
        run(
            "data", tmp_path / "config.yaml", "--out", tmp_path / "out", "--format", "ipt"
        ).exit_code
        == 0
    )
    assert "Unknown format" in refused(
        "data", tmp_path / "config.yaml", "--out", tmp_path / "x", "--format", "csv"
    )

    data = {"type": "imagined", "file": str(tmp_path / "out/train.parquet"), "holdout": 0}
    again = config | {"data": {"rows": data}, "tasks": [{"type": "imagination"}]}

    def contents(made):
        (examples,) = Dataset(Job(made)).training().values()
        return {
            (
                e.mode,
                *(
                    p
                    if isinstance(p, str)
                    else np.asarray(
                        getattr(p, "value", p).load() if isinstance(p, ptok.Span) else p.load()
                    ).tobytes()
                    for p in e.parts
                ),
            )
            for e in examples
        }

    assert contents(again) == contents(config)
    trained = ptok.train(again, out=tmp_path / "run")
    for split in ("Path", "PathArr"):
        rows = [
            {
                "image": png(noise(30, 30, n)),
                "target": png(TARGET),
                "question": QUESTION,
                "answer": "A",
            }
            for n in range(2)
        ]
        table(tmp_path / "test" / f"{split}-00000-of-00001.parquet", rows)
    results = ptok.evaluate(trained, tmp_path / "test")
    assert [(row["mode"], list(row["splits"])) for row in results["scores"]] == [
        (m, ["Path", "PathArr"]) for m in ("cot", "direct")
    ]
    assert results["thoughts"][0]["n"] == 4


def test_messytable_counts_each_item_once_and_shows_them_all(tmp_path):
    def camera(number, **kinds):
        noise(60, 40, number).save(tmp_path / f"{number}.png")
        boxes = {
            name: {"subcls": kind, "pos": [10, 5, 30, 25 + len(kinds)]}
            for name, kind in kinds.items()
        }
        return {"pathname": f"{number}.png", "instances": boxes}

    cameras = {str(n): camera(n, c=7) for n in range(4, 10)}
    cameras |= {
        "1": camera(1, a=3, b=3, c=7, d=9, e=9),
        "2": camera(2, a=3, d=9),
        "3": camera(3, b=3),
    }
    (tmp_path / "labels.json").write_text(
        json.dumps({"scenes": {f"s{n}": {"cameras": cameras} for n in range(60)}})
    )
    (tmp_path / "names.json").write_text(json.dumps({"3": "banana", "7": "cup"}))
    paths = {
        "annotations": tmp_path / "labels.json",
        "names": tmp_path / "names.json",
        "images": tmp_path,
    }
    rows = [
        r.values["questions"].load()[0]
        for r in ptok.create("source", {"type": "messytable", **paths}).records()
    ]
    asked = Counter(("banana" in row["prompt"][-1], row["answer"]) for row in rows)
    assert (
        set(asked) == {(True, "2"), (False, "1")} and asked[True, "2"] > 48
    )  # one of the 9s is hidden
    row = next(row for row in rows if row["answer"] == "2")
    assert [p.name[-5] for p in row["prompt"][:2]] == ["2", "3"] and len(row["prompt"]) == 5
    assert (row["prompt"][0].load().size, row["view"].name[-5]) == ((20, 22), "1")
