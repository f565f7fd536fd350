from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest

import ptok
from ptok.predictions import thought_quality
from ptok.scores import Outcome, paired, score, wilson


@pytest.mark.parametrize(("right", "n"), [(0, 5), (5, 5), (37, 120)])
def test_intervals_equal_scipys(right, n):
    assert wilson(right, n) == pytest.approx(
        binomtest(right, n).proportion_ci(method="wilson"), abs=1e-6
    )


def test_an_unreadable_answer_is_wrong_and_counted():
    cases = [("1", True), ("1", None), ("1", False), ("2", True)]
    found = score([Outcome(*case) for case in cases])
    assert (found["accuracy"], found["chance"], found["unreadable"]) == (0.5, 0.75, 1)


def test_closer_to_own_tells_looking_from_guessing():
    depth, rng = ptok.create("representation", {"type": "depth"}), np.random.default_rng(0)
    truths = [depth.sample(rng) for _ in range(8)]

    def closer(values):
        predictions = []
        for n, (value, truth) in enumerate(zip(values, truths, strict=True)):
            picture, span = ptok.Picture(str(n), (1, 1), None), ptok.Span("d", ptok.Lazy.of(truth))
            example = ptok.Example(str(n), "atomic", (picture,), (span,))
            predictions.append(SimpleNamespace(example=example, value=lambda *_, v=value: v))
        return thought_quality(predictions, "d", None, depth)["metrics"]["closer_to_own"]

    assert closer(truths) == 1
    assert closer([np.mean(truths, 0)] * 8) == 0.5
    assert closer(truths[:6] + [None] * 2) == 0.75


@pytest.mark.parametrize(("gained", "lost"), [(0.2, 0.05), (0.1, 0.1)])
def test_paired_intervals_cover_the_true_difference(gained, lost):
    rng, kinds = np.random.default_rng(0), [(False, True), (True, False), (True, True)]
    draws = rng.choice(3, (1000, 80), p=[gained, lost, 1 - gained - lost])
    low, high = np.array([paired([kinds[k] for k in draw])["interval"] for draw in draws]).T
    assert 0.93 < np.mean((low <= gained - lost) & (gained - lost <= high)) < 0.98
