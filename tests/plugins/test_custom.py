"""The user's own questions, from a table to a trained run."""

import csv
import json

import numpy as np
import pyarrow
import pytest
import yaml
from PIL import Image
from pyarrow import parquet

import ptok
from ptok.dataset import Dataset
from ptok.job import Job
from support import noise, png, run, save_depth_model, save_rotated

DEPTH = {"type": "depth-vqvae", "grid": 2, "codes": 8, "width": 8, "fit_steps": 2}
BOXES = {"type": "box-pixels", "bins": 16, "max_boxes": 4}
HOSTILE = "<script>alert(1)</script> {depth} {x} <image> <DEPTH_3>?"


class Normals(ptok.Representation):
    """A stranger's: it has only the required methods."""

    def read(self, path):
        return np.asarray(Image.open(path), np.float32) / 255

    def turn(self, value, turn):
        return np.asarray(self.draw(value, None).transpose(turn), np.float32) / 255

    def draw(self, value, image):
        return Image.fromarray((value * 255).round().astype(np.uint8))

    def distance(self, value, truth):
        return float(abs(value.mean() - truth.mean()))

    def metrics(self, values, truths):
        return {}

    def sample(self, rng):
        return rng.random((4, 4, 3))


class Means(ptok.Tokenizer, ptok.Decoder):
    size = 8

    def encode(self, values):
        return [(value.mean((0, 1)) * 7.99).astype(int).tolist() for value in values]

    def decode(self, spans):
        return [np.tile(np.array(codes) / 8, (4, 4, 1)) for codes in spans]


class NormalToken(ptok.PerceptionToken):
    representation, default_prefix = "surface", "NORMAL"
    tokenizer = decoder = Means()
    grammar = ptok.Grammar((range(8),) * 3, start="<N>", end="</N>")


@pytest.fixture
def config(tiny, tmp_path, install):
    """Writes rows beside six photos, their normals and their depth, and gives a config."""
    install(("representation", "surface", Normals), ("token", "normal-means", NormalToken))
    for n in range(6):
        noise(40, 20, n).save(tmp_path / f"{n}.png")
        noise(40, 20, 10 + n).save(tmp_path / f"n{n}.png")
        noise(40, 20, 20 + n).convert("L").save(tmp_path / f"d{n}.png")

    def make(rows, task=None, **source):
        rows = [{"image": "0.png", "question": "Flat?", "answer": "no"} | row for row in rows]
        (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
        data = {"type": "questions", "file": str(tmp_path / "q.jsonl"), "holdout": 0} | source
        return {
            "model": tiny,
            "precision": "fp32",
            "tokens": {"depth": DEPTH, "boxes": BOXES, "normals": {"type": "normal-means"}},
            "data": {"mine": data},
            "tasks": [{"type": "custom"} | (task or {})],
            "train": {"max_steps": 2, "batch_size": 4, "lora": {"rank": 2}, "validate_every": 0},
            "eval": {"limit": 1, "untrained": False},
        }

    return make


def examples(config, mode="cot"):
    found = Dataset(Job(config)).training()["custom"]
    return sorted((e for e in found if e.mode == mode), key=lambda e: (e.id, e.question))


def shape(example):
    return [p if isinstance(p, str) else [p.token] for p in example.response]


def test_placeholders_become_spans_and_other_braces_stay(config, tmp_path):
    row = {"normals": "n0.png", "Boxes:Cat": [[4, 2, 20, 10]], "boxes:dog": []}
    row |= {"reasoning": 'See {Normals} {"a": 1} {answer} {boxes: cat}{boxes:dog}.'}
    made = config([row | {"question": HOSTILE}], values={"boxes": {"unit": "pixels"}})
    (cot,), (direct,) = examples(made), examples(made, "direct")
    text = "".join(part if isinstance(part, str) else f"<{part[0]}>" for part in shape(cot))
    assert text == 'See <normals> {"a": 1} {answer} <boxes><boxes>. Answer: no'
    normals, cats, dogs = (span.value.load() for span in cot.spans)
    np.testing.assert_allclose(normals * 255, Image.open(tmp_path / "n0.png"), atol=1e-3)
    assert (cats.tolist(), len(dogs)) == ([[0.1, 0.1, 0.5, 0.5]], 0)
    assert (cot.question, direct.response) == (HOSTILE, ("no",))
    assert {e.spans[0] for e in examples(made, "atomic")} == set(cot.spans)
    assert Job(made).tasks[0].tokens == ("depth", "boxes", "normals")


def test_templates_take_cells_as_text_and_shared_spans_are_taught_once(config):
    rows = [{"depth": "d0.png", "thing": thing} for thing in ("{depth}", "cat")]
    rows.append({"image": "1.png", "depth": "d1.png", "question": None, "answer": None})
    task = {"reasoning": "The {thing}: {depth}", "atomic_prompts": {"depth": "How deep?"}}
    made = config(rows, task)
    assert [shape(e) for e in examples(made)] == [
        ["The ", thing, ": ", ["depth"], " Answer: no"] for thing in ("{depth}", "cat")
    ]
    assert [e.question for e in examples(made, "atomic")] == ["How deep?"] * 2


def test_specialists_give_what_rows_do_not(config, tmp_path):
    teacher = {"type": "depth-model", "model": save_depth_model(tmp_path / "dpt")}
    made = config([{}, {"image": "1.png", "far": "d1.png"}], specialists=[teacher])
    made["tokens"] = {"far": DEPTH}
    assert ptok.check(made)["estimated"]
    labelled, own = (e.spans[0].value.load() for e in examples(made))
    (record, _) = Dataset(Job(made)).train["mine"]
    np.testing.assert_array_equal(labelled, record.values["depth"].load())
    grey = np.asarray(Image.open(tmp_path / "d1.png"), float)
    np.testing.assert_allclose(own, (grey - grey.min()) / np.ptp(grey), atol=1e-3)


def test_a_label_picks_a_detectors_category(config, install):
    class Finder(ptok.Specialist):
        gives, has_weights = "objects", False

        def key(self, record):
            return record.key

        def label(self, records):
            return [{"cat": np.full((2, 4), 0.5), "dog": np.ones((1, 4))} for _ in records]

    install(("specialist", "finder", Finder), name="finder")
    made = config([{"reasoning": "{boxes:dog} of {boxes}"}], specialists=[{"type": "finder"}])
    assert [len(span.value.load()) for span in examples(made)[0].spans] == [1, 3]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_values_turn_with_a_phone_photo(config, tmp_path, orientation):
    upright = Image.new("RGB", (40, 20))
    upright.paste("white", (4, 2, 20, 8))
    stored = save_rotated(upright, tmp_path / "0.png", orientation)
    stored.save(tmp_path / "n0.png")
    row = {"normals": "n0.png", "depth": "n0.png", "boxes": [stored.getbbox()]}
    values = {"boxes": {"unit": "pixels"}}
    with pytest.raises(ptok.InputError, match="frame: stored"):
        examples(config([row], values=values))
    (example,) = examples(config([row], values=values, frame="stored"))
    depth, boxes, normals = (span.value.load() for span in example.spans)
    np.testing.assert_array_equal(normals * 255, upright)
    np.testing.assert_array_equal(depth * 255, upright.convert("L"))
    np.testing.assert_allclose(boxes, [[0.1, 0.1, 0.5, 0.4]])
    if orientation > 4:  # the file's shape tells
        (example,) = examples(config([{"normals": "n0.png"}]))
        np.testing.assert_array_equal(example.spans[0].value.load(), normals)


@pytest.mark.parametrize(
    ("box", "reading"),
    [
        ("[[4, 2, 20, 10]]", {"unit": "pixels"}),
        ([4, 2, 16, 8], {"unit": "pixels", "order": "xywh"}),
        ([[0.1, 0.1, 0.5, 0.5]], {"unit": "shares"}),
        ([[100, 100, 500, 500]], {"unit": "thousandths"}),
    ],
)
def test_boxes_in_each_unit(config, box, reading):
    (example,) = examples(config([{"boxes": box}], values={"boxes": reading}))
    np.testing.assert_allclose(example.spans[0].value.load(), [[0.1, 0.1, 0.5, 0.5]])


def test_units_and_directions_are_never_guessed(config, tmp_path):
    Image.fromarray(np.tile(np.arange(1, 41, dtype=np.uint16), (20, 1))).save(tmp_path / "mm.png")
    rows = [{"boxes": [[0.1, 0.1, 0.5, 0.5]]}, {"depth": "mm.png"}]
    with pytest.raises(ptok.InputError, match=r"(?s)line 1.*`unit`.*line 2.*`larger: farther`"):
        examples(config(rows))
    with pytest.raises(ptok.InputError, match="hardly pixels"):
        examples(config(rows[:1], values={"boxes": {"unit": "pixels"}}))
    (example,) = examples(config(rows[1:], values={"depth": {"larger": "farther"}}))
    assert example.spans[0].value.load()[0, [0, -1]].tolist() == [1, 0]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": ["left", "right"], "answer": "Right"},
        {"choices": "left | right", "answer": "(b)"},
        {"choices": "['left', 'right']", "answer": "B"},
        {"A": "left", "B": "right", "C": None, "answer": "B"},
        {"question": "Flat?\n(A) left\n(B) right", "answer": "B"},
    ],
)
def test_choices(config, row):
    (example,) = examples(config([row | {"depth": "d0.png"}]))
    assert (example.question, example.answer) == ("Flat?\n(A) left\n(B) right", "B")
    assert example.is_right("The right one.")


def test_every_bad_row_is_listed(config):
    rows = [{"image": "gone.png"}, {"answer": ""}, {}, {"choices": ["B", "A"], "answer": "A"}]
    with pytest.raises(ptok.InputError) as error:
        examples(config([*rows, {"image": None}, {"answer": [1, 2]}]))
    lines = str(error.value).splitlines()
    wanted = ["5 problems", "No such file", "no `answer`", "could be A or B", "no `image`", "one t"]
    assert all(part in line for part, line in zip(wanted, lines, strict=True))

    rows = [{"normals": "q.jsonl"}, {"reasoning": "{boxes}"}, {"depth": "gone.png"}, {}]
    rows = [row | {"image": f"{n}.png"} for n, row in enumerate(rows)]
    with pytest.raises(ptok.InputError, match=r"(?s)4 problems.*1, `normals`.*2: nothing.*3.*4"):
        ptok.check(config(rows, holdout=2))  # the held-out ones too
    with pytest.raises(ptok.InputError, match="limit of 1,000,000 characters"):
        ptok.check(config([{"depth": "d0.png", "question": "Why? " * 300_000}]))


def test_a_misspelt_placeholder_is_pointed_out(config, capsys):
    assert shape(examples(config([{"reasoning": "{dept}"}]))[0]) == ["{dept}", " Answer: no"]
    assert "1 of 1 rows have no placeholder" in capsys.readouterr().err


def test_baselines(config):
    made = config([{"reasoning": "{depth}"}], {"modes": ["direct"]}) | {"tokens": {}}
    assert [e.response for e in examples(made, "direct")] == [("no",)]
    made = config([{"depth": "d0.png", "normals": "n0.png"}], {"modes": ["tool"]})
    (example,) = examples(made, "tool")
    assert example.pictures[2].load().tobytes() == noise(40, 20, 10).tobytes()


def test_every_format_gives_the_same_examples(config, tmp_path):
    datasets = pytest.importorskip("datasets")
    rng, letters = np.random.default_rng(0), [*"ab é,;\t\"'\n{}[]|<>\\"]
    texts = ["a" + "".join(rng.choice(letters, 12)) + "?" for _ in range(6)]
    rows = [
        {"image_1": f"{n}.png", "image_2": "5.png", "Query": text, "answer": n % 2}
        | {"normals": f"n{n}.png"}
        for n, text in enumerate(texts)
    ]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    for name, separator in (("q.csv", ","), ("semi.csv", ";"), ("q.tsv", "\t")):
        with (tmp_path / name).open("w", encoding="utf-8-sig", newline="") as file:
            file.write("My questions\r\n\r\n")
            table = [list(rows[0]), *(row.values() for row in rows), [""] * 5]
            csv.writer(file, delimiter=separator).writerows(table)
    files = ("image_1", "image_2", "normals")
    whole = [
        row | {c: {"bytes": png(Image.open(tmp_path / row[c])), "path": None} for c in files}
        for row in rows
    ]
    parquet.write_table(pyarrow.Table.from_pylist(whole), tmp_path / "q.parquet")
    table = datasets.Dataset.from_list(whole)
    table = table.cast_column("answer", datasets.ClassLabel(names=["0", "1"]))
    for name in files:
        table = table.cast_column(name, datasets.Image())
    datasets.DatasetDict(train=table).save_to_disk(tmp_path / "saved")
    table.to_parquet(tmp_path / "repository/train.parquet")  # laid out as on the hub

    places = [{"file": n} for n in ("q.json", "q.csv", "semi.csv", "q.tsv", "q.parquet")]
    for place in [*places, {"dataset": "saved"}, {"dataset": "repository"}]:
        place = {"file": None} | {key: str(tmp_path / name) for key, name in place.items()}
        found = examples(config([], rename={"query": "question"}, **place))
        assert [(e.question, e.answer) for e in found] == [
            (text, str(n % 2)) for n, text in enumerate(texts)
        ]
        for n, example in enumerate(found):
            shown = [picture.load().tobytes() for picture in example.pictures]
            assert shown == [noise(40, 20, seed).tobytes() for seed in (n, 5)]
            assert (example.spans[0].value.load() * 255).round().mean() == pytest.approx(
                np.mean(noise(40, 20, 10 + n))
            )
    with pytest.raises(ptok.InputError, match="no split 'test'"):
        examples(config([], file=None, dataset=str(tmp_path / "saved"), split="test"))


def test_the_commands_work_with_three_types(config, tmp_path):
    rows = [
        {"image": f"{n}.png", "question": HOSTILE, "normals": f"n{n}.png", "depth": f"d{n}.png"}
        | {"boxes": [[n, 2, 20, 10]]}
        for n in range(6)
    ]
    task = {"atomic_prompts": dict.fromkeys(("depth", "boxes", "normals"), "Show.")}
    made = config(rows, task, holdout=2, values={"boxes": {"unit": "pixels"}})
    pools = {pool["mode"]: pool["examples"] for pool in ptok.check(made)["examples"]}
    assert pools == {"atomic": 12, "cot": 4, "direct": 4}
    assert ptok.data(made, tmp_path / "data")["train"] == 20
    trained = ptok.train(made, out=tmp_path / "run")
    results = ptok.evaluate(trained, limit=2, ablate="all")
    assert {row["arm"] for row in results["scores"]} >= {"model", "random", "swapped", "oracle"}
    assert {row["token"] for row in results["thoughts"]} == {"depth", "boxes", "normals"}
    report = (tmp_path / "run/report.html").read_text()
    assert all(f"{name}: truth" in report for name in made["tokens"])
    for page in (report, (tmp_path / "data/index.html").read_text()):
        assert "<script>alert" not in page
        assert "&lt;script&gt;alert(1)&lt;/script&gt; {depth} {x} &lt;image&gt;" in page
    reply = trained.ask(tmp_path / "0.png", "Flat?", think="normals", max_tokens=8)
    assert reply.thoughts[0].value.shape == (4, 4, 3)

    # The question's spellings are letters: it has no new token, and no place for a picture.
    (question, *_), backbone = trained.held_out("custom"), trained.job.backbone
    blocks = trained.layout.prompt(ptok.Example("", "cot", (question.pictures[0], HOSTILE)))
    ids = [i for block in blocks for i in block.ids if 0 <= i < backbone.text_size]
    assert HOSTILE in backbone.decode_text(ids)


def test_the_recipe_fits_its_tokenizer(tiny, tmp_path):
    recipe = run("init", "custom").stdout
    shown = [line[4:] for line in recipe.splitlines() if line.startswith("#   ")]
    (tmp_path / "questions.csv").write_text("\n".join(shown))
    (tmp_path / "photos").mkdir()
    for seed, name in enumerate(("hall.jpg", "desk.jpg")):
        noise(40, 20, seed).save(tmp_path / "photos" / name)
    made = yaml.safe_load(recipe) | {"model": tiny, "tokens": {"depth": DEPTH}}
    made["data"]["mine"]["specialists"][0]["model"] = save_depth_model(tmp_path / "dpt")
    (tmp_path / "custom.yaml").write_text(yaml.safe_dump(made))
    ptok.fit(tmp_path / "custom.yaml", "depth", tmp_path / "fitted")
    noise(8, 8).convert("L").save(tmp_path / "map.png")
    assert ptok.encode(tmp_path / "fitted", [tmp_path / "map.png"])[0].count("<DEPTH_") == 6
