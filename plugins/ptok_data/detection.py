"""What the sources of photos with boxes share: the same boxes give the same records."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

import ptok

_NONE = np.zeros((0, 4))

Corners = tuple[float, float, float, float]


@dataclass
class Labelled:
    """One photo's labels."""

    file: Path
    size: tuple[float, float] | None = None  # that the labels were made for, if the format says
    boxes: list[tuple[str, Corners]] = field(default_factory=list)  # after their category
    absent: list[str] | None = None  # the categories known to be; None is all the rest
    unknown: list[str] = field(default_factory=list)  # those that are not fully boxed


class DetectionOptions(ptok.SourceOptions):
    annotations: ptok.ConfigPath  # the labels' file or folder
    images: ptok.ConfigPath  # the photos' folder
    frame: ptok.Frame = "auto"  # whether labels were made before or after a photo's EXIF rotation


class Detection(ptok.Source):
    options: DetectionOptions
    gives = ("objects",)
    in_shares = False  # its corners are shares of the picture's sides, and not pixels

    @abstractmethod
    def labels(self) -> tuple[list[str], list[Labelled]]:
        """The categories, and at most `limit` photos."""

    def records(self) -> list[ptok.Record]:
        folder = self.options.images
        categories, photos = self.labels()
        if not folder.is_dir():
            raise ptok.InputError(f"{folder} is not a folder.")
        pictures = ptok.read_pictures([photo.file for photo in photos])
        boxes = ptok.create("representation", {"type": "boxes"})
        empty = dict.fromkeys(categories, _NONE)
        scope = ptok.digest(list(empty))

        def record(photo: Labelled, picture: ptok.Picture) -> ptok.Record:
            turn = picture.turn_for(photo.size, self.options.frame)
            swapped = turn is not None and picture.orientation > 4
            found = self._shares(photo, photo.size or picture.size[:: -1 if swapped else 1])
            if turn is not None:
                found = {category: boxes.turn(each, turn) for category, each in found.items()}
            zeros = empty if photo.absent is None else dict.fromkeys(photo.absent, _NONE)
            key = ptok.digest(scope, photo.absent, found, photo.unknown)
            objects = ptok.Lazy(key, partial(_objects, zeros, found, photo.unknown))
            name = photo.file.relative_to(folder) if folder in photo.file.parents else photo.file
            return ptok.Record(name.as_posix(), picture, {"objects": objects})

        return ptok.try_each(lambda pair: record(*pair), zip(photos, pictures, strict=True))

    def _shares(self, photo: Labelled, size: Sequence[float]) -> dict[str, np.ndarray]:
        scale, corners = np.tile(size, 2), defaultdict(list)
        for category, box in photo.boxes:
            corners[category].append(box)
        # To COCO's hundredth of a pixel, so that a format's rounding cannot tip a box over a bin.
        unit = scale if self.in_shares else 1
        return {n: ((np.array(c) * unit).round(2) / scale).clip(0, 1) for n, c in corners.items()}


def _objects(
    empty: dict[str, np.ndarray], found: dict[str, np.ndarray], unknown: list[str]
) -> dict[str, np.ndarray]:
    return {name: boxes for name, boxes in (empty | found).items() if name not in unknown}


def by_stem(folder: Path, files: Sequence[Path]) -> dict[str, Path]:
    """By their path below the folder, without the suffix: a photo's and its labels' are equal."""
    found: dict[str, Path] = {}

    def add(file: Path) -> None:
        stem = ptok.folded(file.relative_to(folder).with_suffix("").as_posix())
        if found.setdefault(stem, file) != file:
            raise ptok.InputError(f"{found[stem]} and {file} share a name. Take one out.")

    ptok.try_each(add, files)
    return found
