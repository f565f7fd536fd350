"""`coco` and `lvis`: photos and their boxes, from COCO's JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat

import ptok
from ptok_data.cells import find
from ptok_data.detection import Detection, Labelled

_OUTLINE = re.compile(rb'"(?:segmentation|counts)": ?\[[^"}]*\]')


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Image(_Row):
    id: str
    width: NonNegativeFloat | None = None
    height: NonNegativeFloat | None = None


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
    iscrowd: bool | None = None


class _Category(_Row):
    id: str
    name: str = Field(min_length=1)


def _read(path: Path) -> Any:
    """Without the outlines, which are most of a file, and most of the work of parsing it."""
    try:
        return json.loads(_OUTLINE.sub(b'"segmentation":0', path.read_bytes()))
    except (OSError, ValueError):
        return ptok.read_json(path)  # whose message has the place in the whole file


class Coco(Detection):
    _image_row: type[_Image] = _CocoImage

    def _photo(self, image: Any, names: dict[str, str]) -> Labelled:
        return Labelled(find(self.options.images, image.file_name))

    def labels(self) -> tuple[list[str], list[Labelled]]:
        path, file = self.options.annotations, _read(self.options.annotations)

        def each(section: str, kind: type[BaseModel], add: Callable[[Any, str], None]) -> None:
            """Every row is checked, but only those of the chosen photos are kept."""
            if not isinstance(file, dict) or not isinstance(file.get(section), list):
                raise ptok.InputError(
                    f"{path} is not in COCO's format: it has no list '{section}'."
                )
            rows, prefix = file.pop(section), f"{path}, {section}"

            def read(number: int) -> None:
                where = f"{prefix}[{number}]"
                add(ptok.parse_row(kind, rows[number], where), where)

            ptok.try_each(read, range(len(rows)))

        images: dict[str, _Image] = {}
        names: dict[str, str] = {}

        def add_image(row: _Image, where: str) -> None:
            if images.setdefault(row.id, row) is not row:
                raise ptok.InputError(f"{where}: two images have the id {row.id}.")

        def add_category(row: _Category, where: str) -> None:
            if names.setdefault(row.id, row.name.strip()) != row.name.strip():
                raise ptok.InputError(f"{where}: two categories have the id {row.id}.")

        def add_box(row: _Annotation, where: str) -> None:
            x, y, width, height = row.bbox
            if row.image_id not in images:
                raise ptok.InputError(f"{where}: no image has the id {row.image_id}.")
            if (category := names.get(row.category_id)) is None:
                raise ptok.InputError(f"{where}: no category has the id {row.category_id}.")
            if width < 0 or height < 0:
                raise ptok.InputError(f"{where}: bbox is [x, y, width, height], not {row.bbox}.")
            if photo := photos.get(row.image_id):
                photo.boxes.append((category, (x, y, x + width, y + height)))
                if row.iscrowd:
                    photo.unknown.append(category)

        each("images", self._image_row, add_image)
        each("categories", _Category, add_category)
        photos: dict[str, Labelled] = {}
        for image in self.sample(list(images.values()), self.options.limit):
            photo = photos[image.id] = self._photo(image, names)
            photo.size = (image.width, image.height) if image.width and image.height else None
        each("annotations", _Annotation, add_box)
        return list(names.values()), list(photos.values())


class Lvis(Coco):
    _image_row = _LvisImage

    def _photo(self, image: _LvisImage, names: dict[str, str]) -> Labelled:
        # `images` may be one of COCO's folders, or hold them: LVIS's splits draw on both.
        images, (folder, name) = self.options.images, ["", *image.coco_url.split("/")][-2:]
        absent, incomplete = (
            [names[i] for i in ids if i in names]
            for ids in (image.neg_category_ids, image.not_exhaustive_category_ids)
        )
        file = find(images / folder if (images / folder).is_dir() else images, name)
        return Labelled(file, absent=absent, unknown=incomplete)
