import numpy as np
import pytest
from scipy.stats import binomtest

import ptok
from ptok.decoding import Reply
from ptok.scores import Prediction, score, thought_quality, wilson


@pytest.mark.parametrize(("right", "n"), [(0, 5), (5, 5), (37, 120)])
def test_intervals_equal_scipys(right, n):
    assert wilson(right, n) == pytest.approx(
        binomtest(right, n).proportion_ci(method="wilson"), abs=1e-6
    )


def test_an_unreadable_answer_is_wrong_and_counted():
    cases = [("1", True), ("1", None), ("1", False), ("2", True)]
    found = score(
        [
            Prediction(
                "t", "model", ptok.Example("", "cot", (), (), a), Reply([], [], False), r, []
            )
            for a, r in cases
        ]
    )
    assert (found["accuracy"], found["chance"], found["unreadable"]) == (0.5, 0.75, 1)


def test_closer_to_own_tells_looking_from_guessing():
    depth, rng = ptok.create("representation", {"type": "depth"}), np.random.default_rng(0)
    truths = [depth.sample(rng) for _ in range(8)]

    def closer(values):
        predictions = []
        for n, (value, truth) in enumerate(zip(values, truths, strict=True)):
            picture, span = ptok.Picture(str(n), (1, 1), None), ptok.Span("d", ptok.Lazy.of(truth))
            example = ptok.Example(str(n), "atomic", (picture,), (span,))
            predictions.append(Prediction("t", "model", example, None, None, [value]))
        return thought_quality(predictions, "d", depth)["metrics"]["closer_to_own"]

    assert closer(truths) == 1
    assert closer([np.mean(truths, 0)] * 8) == 0.5
    assert closer(truths[:6] + [None] * 2) == 0.75
