"""`voc`: photos and their boxes, from a folder of Pascal VOC's XML files."""

from __future__ import annotations

import math
from pathlib import Path
from xml.etree import ElementTree

import ptok
from ptok_data.cells import find
from ptok_data.detection import Corners, Detection, Labelled, by_stem


def _text(element: ElementTree.Element, *path: str) -> str:
    """In any namespace."""
    return (element.findtext("/".join(f"{{*}}{tag}" for tag in path)) or "").strip()


def _number(where: str, element: ElementTree.Element, *path: str) -> float:
    try:
        if math.isfinite(number := float(text := _text(element, *path))):
            return number
    except ValueError:
        pass
    raise ptok.InputError(f"{where}: <{path[-1]}> must be a number such as 12.5, not '{text}'.")


def _box(where: str, element: ElementTree.Element) -> tuple[str, Corners]:
    x1, y1, x2, y2 = (
        _number(where, element, "bndbox", t) for t in ("xmin", "ymin", "xmax", "ymax")
    )
    if not (name := _text(element, "name")):
        raise ptok.InputError(f"{where} has no <name>.")
    if x2 < x1 - 1 or y2 < y1 - 1:
        raise ptok.InputError(f"{where}: its box ends before it starts.")
    return name, (x1 - 1, y1 - 1, x2, y2)  # pixels count from 1, and the last is inside the box


class Voc(Detection):
    def _read(self, file: Path, photo: Path | None) -> Labelled:
        try:
            root = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, LookupError, OSError, ValueError) as error:
            raise ptok.InputError(f"{file} is not valid XML: {error}.") from None
        if root.tag.rpartition("}")[2] != "annotation":
            raise ptok.InputError(f"{file} is not in Pascal VOC's format: it has no <annotation>.")
        # The file's own name comes first: <filename> is often left stale when photos are renamed.
        photo = photo or find(self.options.images, _text(root, "filename") or file.stem)
        width, height = (
            _number(str(file), root, "size", side) if _text(root, "size", side) else 0
            for side in ("width", "height")
        )
        objects = enumerate(root.findall("{*}object"), 1)
        boxes = ptok.try_each(lambda each: _box(f"{file}, object {each[0]}", each[1]), objects)
        return Labelled(photo, (width, height) if min(width, height) > 0 else None, boxes)

    def labels(self) -> tuple[list[str], list[Labelled]]:
        folder, images = self.options.annotations, self.options.images
        if not (files := by_stem(folder, ptok.image_files(folder, [".xml"]))):
            raise ptok.InputError(f"{folder} holds no XML files.")
        photos = by_stem(images, ptok.image_files(images))
        # All of them, whatever the limit: only together do they tell the categories.
        stems = ptok.track(files, "Reading labels")
        found = ptok.try_each(lambda stem: self._read(files[stem], photos.get(stem)), stems)
        if bare := sorted(set(photos.values()) - {each.file for each in found}):
            ptok.note(f"{len(bare)} photos have no XML file, and are left out, such as {bare[0]}.")
        categories = sorted({name for each in found for name, _ in each.boxes})
        return categories, self.sample(found, self.options.limit)
