"""`ptok data`: a config's examples as LLaVA JSON, with a page to browse them."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ptok.config import ConfigLike
from ptok.console import track
from ptok.dataset import Dataset
from ptok.encoder import Encoder
from ptok.examples import Example, Span
from ptok.files import atomic, require_empty, write_text
from ptok.job import Job
from ptok.pages import inline, render
from ptok.pictures import Picture
from ptok.registry import plugins
from ptok.scores import grouped

_SHOWN = 40  # on the page, for each task and mode
_SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
_TAG = "<image>"


class _Writer:
    def __init__(self, job: Job, encoder: Encoder, folder: Path, saves: bool) -> None:
        self._job, self._encoder, self._folder, self._saves = job, encoder, folder, saves

    def _file(self, picture: Picture) -> str:
        source = picture.file  # copied as it is, unless other programs could misread it
        source = source if source and source.suffix and picture.orientation == 1 else None
        name = f"images/{picture.key}{source.suffix.lower() if source else '.png'}"
        if self._saves and not (path := self._folder / name).exists():
            path.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, path) if source else picture.load().save(path, compress_level=1)
        return name

    def _text(self, part: str | Picture | Span) -> str:
        if isinstance(part, Span):
            return self._job.tokens[part.token].spell(self._encoder.codes(part))
        return f"{_TAG}\n" if isinstance(part, Picture) else part

    def row(self, task: str, example: Example) -> dict[str, Any]:
        turns = [(turn.role, turn.parts) for turn in example.history]
        turns += [("user", example.prompt), ("assistant", example.response)]
        row: dict[str, Any] = {"id": f"{task}/{example.id}/{example.mode}"}
        if files := list(map(self._file, example.pictures)):
            row["image"] = files[0] if len(files) == 1 else files
        row["conversations"] = [
            {"from": _SPEAKERS[role], "value": "".join(map(self._text, parts))}
            for role, parts in turns
        ]
        asked = (part for role, parts in turns if role == "user" for part in parts)
        is_text = [isinstance(p, str) for p in asked for _ in range(self._text(p).count(_TAG))]
        if any(is_text):
            row["literal_tags"] = [number for number, text in enumerate(is_text) if text]
        return row | {"task": task, "mode": example.mode}

    def card(self, task: str, example: Example) -> dict[str, Any]:
        images = [picture.load() for picture in example.pictures]
        figures = [("input", image) for image in images]
        for span in example.spans:
            decoder, draw = (
                self._job.tokens[span.token].decoder,
                self._job.representations[span.token].draw,
            )
            (value,) = decoder.decode([self._encoder.codes(span)])
            canvas = images[0] if images else Image.new("RGB", decoder.canvas, "white")
            figures.append((f"{span.token}: decoded", draw(value, canvas)))
        return self.row(task, example) | {
            "figures": [(name, inline(each)) for name, each in figures]
        }


def data(
    config: ConfigLike, out: str | Path, overrides: Sequence[str] = (), format: str = "llava"
) -> dict[str, Any]:
    """Write each example once, into train.json or held_out.json, with images and tokenizers.

    Another `format`, which a plugin registers, writes its own files in place of those two.
    """
    write = None if format == "llava" else plugins().find("format", format).load()
    job = Job(config, overrides)
    job.check_trainable()
    require_empty(Path(out))
    encoder, dataset = Encoder(job), Dataset(job)
    splits = {
        name: [(t.name, example) for t in job.tasks for example in dataset.examples(t, training)]
        for name, training in (("train", True), ("held_out", False))
    }
    encoder.fit([example for _, example in splits["train"]], {})
    with atomic(Path(out), durable=False) as folder:
        folder.mkdir()
        writer = _Writer(job, encoder, folder, saves=write is None)
        for name, lessons in splits.items():
            if write:
                write(folder / name, [example for _, example in lessons], job.representations)
                continue
            rows = (json.dumps(writer.row(*each)) for each in track(lessons, f"Writing {name}"))
            write_text(folder / f"{name}.json", "[\n" + ",\n".join(rows) + "\n]\n")
        for name, token in job.tokens.items():
            token.save(folder / "tokenizers" / name)
        groups = [
            (title, len(group), [writer.card(*each) for each in group[:: -(-len(group) // _SHOWN)]])
            for title, group in grouped(splits["train"], lambda each: f"{each[0]}, {each[1].mode}")
        ]
        write_text(
            folder / "index.html", render("data", title=Path(out).resolve().name, groups=groups)
        )
    return {name: len(each) for name, each in splits.items()} | {
        "page": str(Path(out, "index.html"))
    }
