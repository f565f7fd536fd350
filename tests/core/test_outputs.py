import json

import ptok
from support import refused, run


def save(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_score_reads_letters_option_texts_and_counts(tmp_path):
    file = save(
        tmp_path / "outputs.jsonl",
        {"output": "It is on the left.", "answer": "(B)", "choices": ["right", "left"]},
        {"output": "Answer: A", "answer": "left", "choices": ["right", "left"]},
        {"output": "There are three.", "answer": 3},
        {"output": "Answer: (A)", "answer": 5, "choices": [5, 2]},
        {"output": "Based on the map, (C) is nearest.", "answer": "(C)"},
        {"output": None, "answer": 3},
    )
    found = json.loads(run("score", file, "--json").stdout)
    assert (found["accuracy"], found["n"], found["unreadable"]) == (4 / 6, 6, 1)
    assert "66.7%" in run("score", file).stdout


def test_bad_rows_are_listed_together(tmp_path):
    rows = [{"output": "A"}, {"output": "A", "answer": "up", "choices": ["left", "right"]}]
    message = refused("score", save(tmp_path / "bad.jsonl", *rows))
    assert "line 1, answer: Field required" in message and "line 2: the answer 'up'" in message


def test_compare_pairs_questions_by_id_across_modes(tmp_path):
    def folder(name, mode, rights):
        base = {"task": "t", "arm": "model", "mode": mode, "output": "", "answer": "1"}
        save(
            tmp_path / name / "predictions.jsonl",
            *(base | {"id": i, "right": r} for i, r in rights),
        )
        return tmp_path / name

    first = folder("first", "direct", [("a", False), ("b", True), ("c", None)])
    second = folder("second", "cot", [("c", True), ("b", True), ("d", False)])
    row = ptok.compare([first, second])["rows"][1]
    assert (row["n"], row["accuracy"], row["difference"]) == (2, 1, 0.5)
    assert "in common" in refused("compare", first, folder("third", "cot", [("z", True)]))
