from collections import Counter
from itertools import groupby, pairwise

import pytest

import ptok
from ptok.config import TrainOptions
from ptok.curriculum import Curriculum

LENGTHS = {"atomic": 170, "cot": 200, "direct": 80}


def curriculum(atomic=200, reasoning=5, schedule=None, **train):
    task = ptok.create("task", {"type": "counting", "name": "task"})
    examples = [
        ptok.Example(str(n), mode, (ptok.Picture(f"{n}{mode == 'atomic'}", (1, 1), None),))
        for mode, count in (("atomic", atomic), ("cot", reasoning), ("direct", reasoning))
        for n in range(count)
    ]
    schedule = ptok.create("schedule", schedule or {"type": "linear"})
    lengths = {"task": [LENGTHS[example.mode] for example in examples]}
    return Curriculum([task], {"task": examples}, schedule, TrainOptions(**train), lengths)


def order(made):
    return [example for batch in made.batches() for _, example in batch]


def test_ten_epochs_have_the_mix_of_the_paper():
    examples = order(curriculum())
    for epoch in range(10):
        modes = Counter(e.mode for e in examples[200 * epoch : 200 * (epoch + 1)])
        assert modes == Counter(atomic=200 - 20 * epoch, cot=10 * epoch, direct=10 * epoch)
    assert len({e.id for e in examples[:200]}) == 200


def test_the_two_questions_on_an_image_stay_together():
    for _, run in groupby(order(curriculum(reasoning=50)), lambda e: e.pictures):
        modes = Counter(e.mode for e in run)
        assert modes["cot"] == modes["direct"]


@pytest.mark.parametrize(
    "train", [{"epochs": 1}, {"max_steps": 3}, {"max_steps": 999, "batch_size": 7}]
)
def test_a_run_of_any_length_reaches_the_hard_modes(train):
    made = curriculum(**train)
    assert len(list(made.batches())) == made.steps == train.get("max_steps", 13)
    assert sum(e.mode == "atomic" for e in order(made)) / made.total == pytest.approx(
        0.55, abs=0.03
    )


def test_the_order_follows_the_seed_alone():
    assert order(curriculum()) == order(curriculum(batch_size=5)) != order(curriculum(seed=1))


def test_softmax_equals_the_papers_equations():
    schedule = ptok.create("schedule", {"type": "softmax", "temperature": 2, "annealing": 3})
    # tau = 2 / (1 + 3 x 0.5) = 0.8, so the weights are e^-1.25, e^-2.5 and e^-5.
    shares = schedule.shares(0.5, {"a": 1, "b": 2, "c": 4})
    assert shares == pytest.approx({"a": 0.76335, "b": 0.21870, "c": 0.01795}, abs=1e-5)
    atomic = [stage["task", "atomic"] for stage in curriculum(schedule={"type": "softmax"}).stages]
    assert atomic == sorted(atomic, reverse=True) and atomic[0] > 2 * atomic[-1]


def test_fixed_and_staged_mixes_are_followed():
    fixed = curriculum(schedule={"type": "fixed", "mix": {"atomic": 3, "cot": 1}})
    assert Counter(e.mode for e in order(fixed)) == {"atomic": 1500, "cot": 500}
    stages = [{"mix": {"atomic": 1}, "length": 3}, {"mix": {"direct": 1}}]
    staged = curriculum(schedule={"type": "stages", "stages": stages})
    assert [e.mode for e in order(staged)] == ["atomic"] * 1500 + ["direct"] * 500


@pytest.mark.parametrize("train", [{"epochs": 3}, {"max_steps": 7}, {"max_steps": 300}])
def test_batches_in_tokens_are_as_full_as_they_can_be(train):
    made = curriculum(batch_tokens=1000, **train)
    sizes = [[LENGTHS[example.mode] for _, example in batch] for batch in made.batches()]
    assert len(sizes) == made.steps == train.get("max_steps", made.steps)
    assert all(sum(one) <= 1000 < sum(one) + other[0] for one, other in pairwise(sizes))
    assert 170 in sizes[0] and 200 in sizes[-1] + sizes[-2]  # the curriculum runs its course
