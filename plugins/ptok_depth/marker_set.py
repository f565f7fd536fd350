"""`ptok markers`: a benchmark in HardBLINK's layout, from any photos."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
from PIL import Image

import ptok
from ptok_depth.maps import resized
from ptok_depth.markers import choose_points, marked

_SIDE = 336
_MIDDLE = (1 / 3, 2 / 3)  # so that a point's height does not give its depth away
_ATTEMPTS = 5


def build(
    photos: str | Path,
    out: str | Path,
    specialist: str | Mapping[str, Any] = "depth-model",
    points: Sequence[int] = (3, 4, 5),
    limit: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Gives, for each number of points, the questions made and the photos too flat for one."""
    if seed < 0 or not all(2 <= count <= 26 for count in points):
        raise ptok.InputError("A question has from 2 to 26 points, and a seed is 0 or more.")
    ptok.require_empty(Path(out))
    teacher = ptok.create("specialist", ptok.read_section(specialist))
    if teacher.gives != "depth":
        raise ptok.InputError(f"The specialist '{teacher.entry.name}' gives no depth.")
    records = ptok.create("source", {"type": "images", "images": photos, "limit": limit}).records()
    ptok.label(teacher, records)
    prompt = ptok.create("task", {"type": "relative-depth"}).options.prompt
    lines: dict[str, list[dict[str, Any]]] = defaultdict(list)
    made = dict.fromkeys(points, 0)
    with ptok.atomic(Path(out)) as folder:
        for number, record in enumerate(ptok.track(records, "Placing markers")):
            name, depth = f"{number}.png", resized(record.values["depth"].load(), (_SIDE, _SIDE))
            grey = (np.nan_to_num(depth) * 255).round().astype(np.uint8)
            _save(Image.fromarray(grey), folder / "depth" / name)
            for count in made:
                rng = np.random.default_rng([seed, number, count])
                tries = (
                    choose_points(depth, count, 20, 20 / 255, rng, _MIDDLE)
                    for _ in range(_ATTEMPTS)
                )
                if (found := next((each for each in tries if len(each) == count), None)) is None:
                    continue
                made[count] += 1
                image, stem = (
                    f"images/blink{count}pointscenter/{name}",
                    f"blink_{count}pointscenter",
                )
                _save(marked(record.picture, found, _SIDE).load(), folder / image)
                answer = f"({ascii_uppercase[np.argmax([depth[y, x] for x, y in found])]})"
                row, places = (
                    {"question_id": number},
                    dict(zip(ascii_uppercase, found, strict=False)),
                )
                lines[f"questions/{stem}_questions"].append(row | {"image": name, "text": prompt})
                lines[f"answers/{stem}_answers"].append(row | {"text": answer})
                lines["markers"].append(
                    {"image": image, "answer": answer, "points": places, "photo": record.id}
                )
        if not lines:
            raise ptok.InputError(
                f"No photo in {photos} has enough depth at mid-height to ask about."
            )
        for file, rows in lines.items():
            ptok.write_text(
                folder / f"{file}.jsonl", "".join(json.dumps(row) + "\n" for row in rows)
            )
    sets = [{"points": c, "questions": n, "too_flat": len(records) - n} for c, n in made.items()]
    return {"benchmark": str(out), "sets": sets}


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1)
