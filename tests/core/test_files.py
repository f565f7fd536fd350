"""Configs and saved outputs, as people and their tools write them."""

import json

import pytest

import ptok
from ptok.config_file import read_config

ROWS = [{"output": "3 cats\u2028", "answer": 3.0}, {"output": "True", "answer": True}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


@pytest.mark.parametrize(
    "text", ["\r\n\r\n".join(LINES), "\ufeff" + "\r".join(LINES), json.dumps(ROWS, indent=1)]
)
def test_saved_outputs_score_alike(tmp_path, text):
    (tmp_path / "out.jsonl").write_bytes(text.encode())
    scored = ptok.score(tmp_path / "out.jsonl")
    assert (scored["accuracy"], scored["n"]) == (1, 2)


def test_unreadable_json_says_why(tmp_path):
    (file := tmp_path / "out.json").write_text("\n".join(LINES), "utf-16")
    with pytest.raises(ptok.InputError, match="Save it as UTF-8"):
        ptok.read_json_lines(file)
    with pytest.raises(ptok.InputError, match=r"line 2, column 1.*suffix \.jsonl"):
        ptok.read_json(file)


def test_a_section_may_be_commented_out(tmp_path):
    (tmp_path / "c.yaml").write_text("model: a/b\r\ntrain:\r\n  # epochs: 2\r\n", "utf-8-sig")
    assert read_config(tmp_path / "c.yaml", ["train.seed=4"])[0].train.seed == 4


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("train:\n\tepochs: 2", "Indent with spaces"),
        ('model: "C:\\Users\\me"', "forward slashes"),
        ("reasoning: Look: here", "quote text"),
        ("reasoning: {depth} shows it", "starts with a brace"),
    ],
)
def test_a_yaml_mistake_names_its_fix(tmp_path, text, fix):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ptok.InputError, match=fix):
        read_config(tmp_path / "c.yaml")
