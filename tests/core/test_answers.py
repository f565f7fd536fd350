import json

import pytest

from ptok import is_right, read_answer
from support import SHARED, needs_shared

LETTERS = list("ABCD")


@pytest.mark.parametrize(
    ("text", "choices", "expected"),
    [
        ("Based on the depth map, (A) is nearer.", LETTERS, "A"),
        ("Answer: B", LETTERS, "B"),
        ("answer: c.", LETTERS, "C"),
        ("The answer is A. <answer>C</answer> \\boxed{B}", LETTERS, "C"),
        ("The answer is A, or \\boxed{\\text{B}}", LETTERS, "B"),
        ("**A** looks near, but the answer is D", LETTERS, "D"),
        ("The answer is A. No, wait: the answer is B.", LETTERS, "B"),
        ("I pick **C** over B", LETTERS, "C"),
        ("It could be B or else D", LETTERS, "D"),
        ("A (12,40) B (200,31) Answer: A", LETTERS, "A"),
        ("Point C is closer to the camera than point A.", LETTERS, "C"),
        ("B is far. Therefore, point A is closer than B.", LETTERS, "A"),
        ("The closest point is B. A chair stands there.", LETTERS, "B"),
        ("A chair stands in the room.", LETTERS, None),
        ("Answer: E", LETTERS, None),
        ("It seems that **A** is closer than **B**.", LETTERS, "A"),
        ("Based on the depth map, (A) is nearer than (B).", LETTERS, "A"),
        ("The answer is not A, it is B.", LETTERS, "B"),
        ("Option (A) is wrong, which leaves (C).", LETTERS, "C"),
        ("The point closest to the camera is D, since A and B lie on the wall.", LETTERS, "D"),
        ("Point A is farther than point B.", ["A is closer", "B is closer"], "B"),
        ("", LETTERS, None),
        ("It is to the front left.", ["front", "front left", "back"], "B"),
        ("There are three dogs.", ["2", "3"], "B"),
        ("The correct answer is:\n\n(A) 4", ["4", "1"], "A"),
        ("No, the cat is outside.", ["yes", "no"], "B"),
    ],
)
def test_options(text, choices, expected):
    assert read_answer(text, choices) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3", "3"),
        ("Twelve.", "12"),
        ("twenty-one chairs", "21"),
        ("There are no chairs.", "0"),
        ("None.", "0"),
        ("No, there are two.", "2"),
        ("There are 3 cats. There is no dog.", "3"),
        ("There are 2 on the left and 3 on the right, 5 in total.", "5"),
        ("Box 1, box 2. Answer: 2", "2"),
        ("I count 1,200 seeds", "1200"),
        ("At 2.5 m stand 4 lamps", "4"),
        ("2 + 3 = 5", "5"),
        ("One stands and one sits, so two people.", "2"),
        ("There are 3 dogs, so one is hidden.", "3"),
        ("The image does not contain any cats.", "0"),
        ("Someone often stands there.", None),
    ],
)
def test_counts(text, expected):
    assert read_answer(text, count=True) == expected


def test_an_unreadable_answer_is_told_from_a_wrong_one():
    assert [is_right(text, "(B)", LETTERS) for text in ("B", "C", "hmm")] == [True, False, None]
    assert is_right("Answer: Left.", "left")


@needs_shared
def test_real_outputs():
    rows = [json.loads(line) for line in (SHARED / "data/model_outputs.jsonl").open()]
    right = sum(read_answer(row["output"], row["choices"]) == row["answer"][1] for row in rows)
    assert right / len(rows) >= 0.99
