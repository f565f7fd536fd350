"""Checks of the three spatial tasks' questions.

python tests/benchmarks/spatial_questions.py check [QUESTIONS]   # answers, and blind guessing
python tests/benchmarks/spatial_questions.py speed               # at 256 px, on an empty cache
python tests/benchmarks/spatial_questions.py tokenizer STEPS     # PSNR on unseen views
"""

import os
import re
import sys
import tempfile
import time
from collections import Counter

import numpy as np
import torch

import ptok

TASKS = ("path-tracing", "perspective-taking", "multiview-counting")


def make(
    task: str, rooms: int, size: int = 32, seed: int = 11, part=slice(None), **options
) -> list[tuple]:
    """Each question, with its room's record."""
    source = {"type": "rooms", "limit": rooms, "seed": seed, "size": 32}
    records = {record.id: record for record in ptok.create("source", source).records()}
    made = ptok.create("task", {"type": task, "size": size, **options})
    found = made.questions(list(records.values())[part], np.random.default_rng(part.start or 0))
    return [(question, records[question.id.partition("/")[0]]) for question in found]


def _in_sight(corners: np.ndarray, camera: list) -> bool:
    """Is a corner of a mesh inside a camera's pyramid? Walls of other objects are ignored."""
    position, yaw, pitch, fov = camera
    x, y, z = (corners - position).T
    ahead, left = x * np.cos(yaw) + y * np.sin(yaw), y * np.cos(yaw) - x * np.sin(yaw)
    ahead, up = ahead * np.cos(pitch) + z * np.sin(pitch), z * np.cos(pitch) - ahead * np.sin(pitch)
    return bool((np.maximum(np.abs(left), np.abs(up)) < ahead * np.tan(fov / 2)).any())


def geometric_answer(task: str, question, room) -> str:
    """From the question's words, its poses and the meshes, with no mask and no ray."""
    text, facts = question.prompt[-1].partition("\n")[0], question.facts
    meshes = [(item.category, item.shape.triangles.reshape(-1, 3)) for item in room.items]
    spots = [(name, complex(*(m.min(0) + m.max(0))[:2] / 2)) for name, m in meshes]
    if task == "path-tracing":
        start, end = (complex(*point) for point in facts["ends"])
        sign = 1 if "left" in text else -1
        there = {name for name, spot in spots if sign * ((spot - start) / (end - start)).imag > 0}
        return "/".join(sorted(there & set(question.choices)))
    if task == "multiview-counting":
        asked = (mesh for name, mesh in meshes if re.search(rf"\b{name}e?s\b", text))
        return str(sum(any(_in_sight(mesh, c) for c in facts["cameras"]) for mesh in asked))
    (here, yaw, *_), (there, *_) = facts["cameras"]
    name, spot = spots[facts["thing"]]
    here, there = complex(*here[:2]), complex(*there[:2])
    if f"the {name} then" not in text:
        return "another object"
    if "closer" in text:
        return "closer" if abs(spot - there) < abs(spot - here) else "further"
    heading = np.exp(1j * yaw) * (1j if "left" in text.partition(" Is the")[0] else -1j)
    return "left" if ((spot - there) / heading).imag > 0 else "right"


def blind_accuracy(halves: list[list]) -> float:
    """A softmax over the options, from each one's text and letter crossed with the question's
    words and the other options, and from its rank. Each half is the other's training set.

    The halves are balanced apart: folds of one balanced set would mirror each other's imbalance.
    """
    questions = [question for half in halves for question in half]
    index: dict = {}

    def features(question, option: str) -> list[int]:
        words = set(re.findall(r"\w+", question.prompt[-1].partition("\n")[0].lower()))
        turn = "left" in question.prompt[-1].partition(" Is the")[0]
        found = [
            option,
            question.choices.index(option),
            ("rank", sorted(question.choices).index(option)),
        ]
        found += [(option, word, flag) for word in words for flag in (None, turn)]
        found += [(option, "with", other) for other in question.choices]
        if option.isdecimal():
            found.append(("gaps", *sorted(int(other) - int(option) for other in question.choices)))
        return [index.setdefault(each, len(index)) for each in found]

    bags = [features(question, option) for question in questions for option in question.choices]
    inputs = torch.zeros(len(bags), len(index))
    for row, bag in zip(inputs, bags, strict=True):
        row[bag] = 1
    inputs = inputs.view(len(questions), -1, len(index))
    labels = torch.tensor(["ABCD".index(question.answer) for question in questions])
    folds = torch.tensor([number for number, half in enumerate(halves) for _ in half])
    right = 0
    for fold in range(2):
        weights, own = torch.zeros(len(index), requires_grad=True), folds != fold
        optimizer = torch.optim.Adam([weights], 0.05)
        for _ in range(100):
            loss = torch.nn.functional.cross_entropy(inputs[own] @ weights, labels[own])
            (loss + 1e-3 * weights.square().sum()).backward()
            optimizer.step()
            optimizer.zero_grad()
        right += int(((inputs[~own] @ weights).argmax(1) == labels[~own]).sum())
    return right / len(questions)


def disagreements(task: str, made: list[tuple]) -> list[str]:
    found, room, current = [], None, None
    for question, record in sorted(made, key=lambda pair: pair[0].id):
        room, current = room if record is current else record.values["scene"].load(), record
        if (
            geometric_answer(task, question, room)
            != question.choices["ABCD".index(question.answer)]
        ):
            found.append(question.id)
    return found


def check(count: int = 1000) -> None:
    runs = [(TASKS[0], 0.36, {}), (TASKS[1], 0.44, {}), (TASKS[2], 0.4, {})]
    for task, rooms, options in [*runs, (TASKS[2], 0.4, {"distractors": "paper"})]:
        parts = [
            make(task, round(rooms * count), part=slice(n, None, 2), **options)[: count // 2]
            for n in (0, 1)
        ]
        made, halves = parts[0] + parts[1], [[question for question, _ in part] for part in parts]
        questions = halves[0] + halves[1]
        print(task, options, f"{len(made)} questions; disagreeing: {disagreements(task, made)}")
        print(f"  blind {blind_accuracy(halves):.1%}, chance {1 / len(questions[0].choices):.0%}")
        print("  ", dict(Counter(question.split for question in questions)), flush=True)


def speed() -> None:
    for task in TASKS:
        with tempfile.TemporaryDirectory() as os.environ["PTOK_CACHE"]:
            started = time.perf_counter()
            count = len(make(task, 60, size=256, seed=12))
            print(
                f"{task}: {count} questions, {count / (time.perf_counter() - started):.1f} a second"
            )


def tokenizer(steps: int) -> None:
    views = [
        [q.target("image") for q, _ in make(TASKS[1], n, 128, seed)]
        for n, seed in ((200, 11), (25, 13))
    ]
    token, started = (
        ptok.create("token", {"type": "vqgan-rgb", "fit_steps": steps}),
        time.perf_counter(),
    )
    token.tokenizer.fit(views[0], seed=0)
    seconds, unseen = time.perf_counter() - started, [view.load() for view in views[1]]
    errors = np.square(np.array(token.decoder.decode(token.tokenizer.encode(unseen))) - unseen)
    print(f"Fitted on {len(views[0])} views in {seconds:.0f} s.")
    print(f"PSNR on {len(unseen)} views of other rooms: {-10 * np.log10(errors.mean()):.1f} dB")


if __name__ == "__main__":
    {"check": check, "speed": speed, "tokenizer": tokenizer}[sys.argv[1]](*map(int, sys.argv[2:]))
