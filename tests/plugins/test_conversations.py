import json
from collections import Counter

import pytest

import ptok
from ptok.dataset import Dataset
from ptok.encoder import Encoder
from ptok.job import Job
from ptok.layout import Layout
from support import noise, rooms_config, run, save_conversations

TOKENS = {"depth": {"type": "depth-vqvae"}, "boxes": {"type": "box-pixels"}}


def read(file, tokens=TOKENS):
    source = {"type": "conversations", "file": file, "holdout": 0}
    job = Job(
        {
            "model": "unused",
            "tokens": tokens,
            "data": {"chat": source},
            "tasks": [{"type": "replay"}],
        }
    )
    return Dataset(job).training()["replay"]


def examples(folder, *rows, tokens=TOKENS):
    noise(20, 10).save(folder / "a.png")
    (folder / "rows.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows), "utf-8-sig", newline="\r\n"
    )
    return read(folder / "rows.jsonl", tokens)


def llava(*texts, **cells):
    turns = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]
    return {"conversations": turns, **cells}


def test_every_layout_gives_the_same_example(tmp_path):
    user, reply = (
        {"role": "user", "content": "<image>Why?"},
        {"role": "assistant", "content": "So."},
    )
    typed = [{"type": "image"}, {"type": "text", "text": "Why?"}]
    found = examples(
        tmp_path,
        llava("<image>\nWhy?", "So.", image="a.png", id=7),
        llava("Why?", "So.", image=["a.png"]),
        {"messages": [user, reply], "images": ["a.png"]},
        {"messages": [user | {"content": typed}, reply], "images": ["a.png"]},
        {"messages": [user | {"content": [typed[0] | {"image": "a.png"}, typed[1]]}, reply]},
        {"prompt": [user], "completion": [reply], "images": ["a.png"]},
        {"prompt": "Why?", "completion": "So.", "image": "a.png"},
        llava("Why?\n<image>", "So.", image="a.png"),
    )
    picture = ptok.Picture.of(tmp_path / "a.png")
    assert [e.parts for e in found] == [(picture, "Why?", "So.")] * 7 + [("Why?", picture, "So.")]


@pytest.mark.parametrize("gap", ["", " "])
def test_auroras_released_rows_give_their_spans(tmp_path, gap):
    depth = gap.join(["<DEPTH_START>", *(f"<DEPTH_{n}>" for n in range(100)), "<DEPTH_END>"])
    box = "Bounding box {}: (<PIXEL_0>,{gap}<PIXEL_41>,{gap}<PIXEL_34>,{gap}<PIXEL_335>)"
    boxes = "\n".join(box.format(n, gap=gap) for n in (1, 2))
    maps, hats = examples(
        tmp_path,
        llava("What is <DEPTH_3>?", f"The map is {depth}. So B."),
        llava("Hats?", f"They are:\n{boxes}\nSo 2."),
    )
    assert maps.prompt == ("What is <DEPTH_3>?",) and maps.response[::2] == (
        "The map is ",
        ". So B.",
    )
    assert maps.spans[0].codes == tuple(range(100))
    assert hats.response[::2] == ("They are:\n", "\nSo 2.")
    assert hats.spans[0].codes == (0, 41, 34, 335) * 2


def test_bad_rows_are_listed_together(tmp_path):
    rows = [
        llava("<image>\nWhat?", "That."),
        llava("No answer?"),
        {"messages": [{"role": "tool", "content": "x"}]},
        {"conversations": "text"},
    ]
    with pytest.raises(
        ptok.InputError, match=r"(?s)line 1 has 1 places.*line 2 needs.*'tool'.*line 4"
    ):
        examples(tmp_path, *rows)
    with pytest.raises(
        ptok.InputError, match=r"line 1: a span does not fit tokens\.depth: it has 1 codes"
    ):
        examples(tmp_path, llava("Map?", "<DEPTH_START><DEPTH_3><DEPTH_END>"))
    unfitted = {"depth": {"type": "depth-vqvae", "grid": 1}}
    with pytest.raises(ptok.InputError, match="under `saved`"):
        examples(tmp_path, llava("Map?", "<DEPTH_START><DEPTH_3><DEPTH_END>"), tokens=unfitted)


def test_replay_takes_its_share_of_every_stage(tiny, tmp_path):
    config = rooms_config(tiny, train={"max_steps": 50, "batch_size": 4})
    config["data"]["chat"] = save_conversations(tmp_path)
    config["tasks"] = [
        {"type": "counting", "data": "rooms"},
        {"type": "replay", "data": "chat", "share": 0.25},
    ]
    assert ptok.check(config)["examples"][-1]["mix"] == [5] * 10


@pytest.mark.parametrize("boxes", ["box-pixels", "box-digits"])
def test_written_data_reads_back_as_the_same_ids(tiny, tmp_path, boxes):
    config = rooms_config(tiny)
    config["tokens"]["boxes"]["type"] = boxes
    config["data"]["chat"] = save_conversations(tmp_path)
    config["tasks"] = [
        {"type": "relative-depth", "data": "rooms", "modes": ["atomic", "cot", "tool"]},
        {"type": "counting", "data": "rooms", "prompt": "<b><image>\n<PIXEL_1> {objects}?"},
        {"type": "replay", "data": "chat"},
    ]
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    assert run("data", tmp_path / "config.yaml", "--out", tmp_path / "out").exit_code == 0

    job = Job(config)
    before, encoder = [e for group in Dataset(job).training().values() for e in group], Encoder(job)
    encoder.fit(before, {})
    config["tokens"]["depth"]["saved"] = str(tmp_path / "out/tokenizers/depth")
    after = read(tmp_path / "out/train.json", config["tokens"])

    def ids(example):
        return [(block.ids, block.learn) for block in Layout(job, encoder).sequence(example)]

    assert list(map(ids, after)) == list(map(ids, before))
    for a, b in zip(after, before, strict=True):
        assert [p.load().tobytes() for p in a.pictures] == [p.load().tobytes() for p in b.pictures]
    assert Counter(span.token for e in after for span in e.spans)["boxes"] > 5
    page = (tmp_path / "out/index.html").read_text()
    assert "&lt;b&gt;&lt;image&gt;" in page and "depth: decoded" in page
