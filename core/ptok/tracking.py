"""The run's logs, and the trackers that copy them. Rank 0 alone writes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ptok import ranks
from ptok.errors import InputError
from ptok.files import write_text
from ptok.folder import RunFolder


def _rewind(path: Path, step: int) -> None:
    """Drop what was logged after the checkpoint, and a line that a kill cut short."""
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    kept = takewhile(lambda line: json.loads(line)["step"] <= step, lines)
    write_text(path, "".join(f"{line}\n" for line in kept))


class Log:
    def __init__(self, folder: RunFolder, step: int, trackers: Sequence[str]) -> None:
        self._folder = folder
        self._trackers: list[Any] = []
        ranks.on_main(lambda: self._open(step, trackers))

    def _open(self, step: int, names: Sequence[str]) -> None:
        from accelerate.tracking import TensorBoardTracker, WandBTracker

        folder = self._folder
        _rewind(folder.metrics, step)
        _rewind(folder.validation, step)
        if "tensorboard" in names:
            self._trackers.append(
                TensorBoardTracker("tensorboard", folder.path, purge_step=step + 1)
            )
        if "wandb" in names:
            manifest, name = folder.read_manifest(), folder.path.resolve().name
            same = {"id": manifest["id"], "resume": "allow"}  # a resumed run goes on there
            settings = {"name": name, "dir": folder.path, "config": manifest["config"], **same}
            self._trackers.append(WandBTracker("ptok", **settings))
        for tracker in self._trackers:
            try:
                tracker.start()
            except Exception as error:  # as a rule, no login
                raise InputError(
                    f"train.trackers: {tracker.name} does not start: {error}"
                ) from None

    def __enter__(self) -> Log:
        return self

    def __exit__(self, *error: object) -> None:
        for tracker in self._trackers:
            tracker.finish()

    def _write(self, path: Path, step: int, line: dict[str, Any], shown: dict[str, Any]) -> None:
        if ranks.rank() == 0:
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": step, **line}) + "\n")
        for tracker in self._trackers:
            tracker.log(shown, step=step)

    def step(self, step: int, line: dict[str, Any]) -> None:
        shown = {f"train/{name}": value for name, value in line.items() if name != "mix"}
        self._write(self._folder.metrics, step, line, shown)

    def validation(self, step: int, line: dict[str, Any]) -> None:
        text = "\n\n".join("{question}\n\n    {output}".format(**each) for each in line["samples"])
        shown = {f"validation/{name}": value for name, value in (line | {"samples": text}).items()}
        self._write(self._folder.validation, step, line, shown)
        if self._trackers and (paths := [p for each in line["samples"] for p in each["pictures"]]):
            images = [Image.open(self._folder.path / path).resize((256, 256)) for path in paths]
            for tracker in self._trackers:
                batch = np.stack([np.asarray(image.convert("RGB")) for image in images])
                layout = {"dataformats": "NHWC"} if tracker.name == "tensorboard" else {}
                tracker.log_images({"validation/thoughts": batch}, step=step, **layout)
