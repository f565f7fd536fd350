"""`coco` and `lvis`: photos and their boxes, from COCO's JSON."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

import ptok
from ptok_data.images import sample

_NONE = np.zeros((0, 4))


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Image(_Row):
    id: str
    width: PositiveFloat | None = None
    height: PositiveFloat | None = None


class _CocoImage(_Image):
    file_name: str


class _LvisImage(_Image):
    coco_url: str
    neg_category_ids: list[str]
    not_exhaustive_category_ids: list[str]


class _Annotation(_Row):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]
    iscrowd: bool = False


class _Category(_Row):
    id: str
    name: str = Field(min_length=1)


class CocoOptions(ptok.SourceOptions):
    annotations: ptok.ConfigPath
    images: ptok.ConfigPath
    frame: ptok.Frame = "auto"


class Coco(ptok.Source):
    options: CocoOptions
    gives = ("objects",)
    _image_row: type[_Image] = _CocoImage

    def _name(self, image: Any) -> str:
        """The photo's path below `images`."""
        return image.file_name.replace("\\", "/")

    def _exceptions(self, image: Any, names: dict[str, str]) -> tuple[list[str] | None, list[str]]:
        """The categories known to be absent (None is all the rest), and those not fully boxed."""
        return None, []

    def _rows(self, file: Any, section: str, kind: type[BaseModel]) -> list[Any]:
        path = self.options.annotations
        if not isinstance(file, dict) or not isinstance(file.get(section), list):
            raise ptok.InputError(f"{path} is not in COCO's format: it has no list '{section}'.")

        rows = enumerate(file[section])
        return ptok.try_each(
            lambda r: ptok.parse_row(kind, r[1], f"{path}, {section}[{r[0]}]"), rows
        )

    def records(self) -> list[ptok.Record]:
        path, file = self.options.annotations, ptok.read_json(self.options.annotations)
        images: list[_Image] = self._rows(file, "images", self._image_row)
        names = {row.id: row.name for row in self._rows(file, "categories", _Category)}
        annotations: list[_Annotation] = self._rows(file, "annotations", _Annotation)
        by_image: dict[str, list[_Annotation]] = {image.id: [] for image in images}
        if len(by_image) < len(images):
            twice = Counter(image.id for image in images).most_common(1)[0][0]
            raise ptok.InputError(f"{path}: two images have the id {twice}.")
        if not self.options.images.is_dir():
            raise ptok.InputError(f"{self.options.images} is not a folder.")

        def file_under_image(index: int) -> None:
            row, where = annotations[index], f"{path}, annotations[{index}]"
            if row.image_id not in by_image:
                raise ptok.InputError(f"{where}: no image has the id {row.image_id}.")
            if row.category_id not in names:
                raise ptok.InputError(f"{where}: no category has the id {row.category_id}.")
            if min(row.bbox[2:]) < 0:
                raise ptok.InputError(f"{where}: bbox is [x, y, width, height], not {row.bbox}.")
            by_image[row.image_id].append(row)

        ptok.try_each(file_under_image, range(len(annotations)))
        chosen = sample(images, self.options.limit)
        pictures = ptok.read_pictures([self.options.images / self._name(each) for each in chosen])
        boxes = ptok.create("representation", {"type": "boxes"})
        empty = dict.fromkeys(names.values(), _NONE)
        scope = ptok.digest(list(empty))

        def record(image: _Image, picture: ptok.Picture) -> ptok.Record:
            size = (image.width, image.height) if image.width and image.height else None
            turn = picture.turn_for(size, self.options.frame)
            swapped = turn is not None and picture.orientation > 4
            scale = np.tile(size or picture.size[:: -1 if swapped else 1], 2)
            found, crowded = _by_category(by_image[image.id], names, scale)
            if turn is not None:
                found = {category: boxes.turn(each, turn) for category, each in found.items()}
            absent, incomplete = self._exceptions(image, names)
            zeros = empty if absent is None else dict.fromkeys(absent, _NONE)
            key = ptok.digest(scope, absent, found, crowded + incomplete)
            objects = ptok.Lazy(key, partial(_objects, zeros, found, crowded + incomplete))
            return ptok.Record(self._name(image), picture, {"objects": objects})

        return ptok.try_each(lambda pair: record(*pair), zip(chosen, pictures, strict=True))


class Lvis(Coco):
    _image_row = _LvisImage

    def _name(self, image: _LvisImage) -> str:
        # `images` may be one of COCO's folders, or hold them: LVIS's splits draw on both.
        folder, name = ["", *image.coco_url.split("/")][-2:]
        return f"{folder}/{name}" if folder and (self.options.images / folder).is_dir() else name

    def _exceptions(self, image: _LvisImage, names: dict[str, str]) -> tuple[list[str], list[str]]:
        absent, incomplete = (
            [names[i] for i in ids if i in names]
            for ids in (image.neg_category_ids, image.not_exhaustive_category_ids)
        )
        return absent, incomplete


def _by_category(
    rows: list[_Annotation], names: dict[str, str], scale: np.ndarray
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The boxes, and the categories whose count a crowd leaves unknown."""
    corners = defaultdict(list)
    for row in rows:
        x, y, width, height = row.bbox
        corners[names[row.category_id]].append((x, y, x + width, y + height))
    found = {name: (np.array(each) / scale).clip(0, 1) for name, each in corners.items()}
    return found, sorted({names[row.category_id] for row in rows if row.iscrowd})


def _objects(
    empty: dict[str, np.ndarray], found: dict[str, np.ndarray], unknown: list[str]
) -> dict[str, np.ndarray]:
    return {name: boxes for name, boxes in (empty | found).items() if name not in unknown}
