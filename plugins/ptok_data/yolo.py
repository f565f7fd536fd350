"""`yolo`: photos and their boxes, from a folder of YOLO's text files."""

from __future__ import annotations

from pathlib import Path

import yaml

import ptok
from ptok_data.delimited import lines
from ptok_data.detection import Corners, Detection, DetectionOptions, Labelled, by_stem

_NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "data.yml", "dataset.yaml")


class YoloOptions(DetectionOptions):
    names: list[str] | ptok.ConfigPath | None = None  # the classes in order, or a file of them


def _names_in(file: Path) -> dict[int, str]:
    text = "".join(lines(file))
    if file.suffix.lower() not in (".yaml", ".yml"):
        names = [line.strip() for line in text.strip().split("\n")]
        if "" in names:
            raise ptok.InputError(f"{file} needs a name on every line, from class 0 on.")
        return dict(enumerate(names))
    try:
        given = yaml.load(text, yaml.BaseLoader)["names"]  # in which a class called `no` stays text
        pairs = enumerate(given) if isinstance(given, list) else given.items()
        return {int(number): name.strip() for number, name in pairs}
    except yaml.YAMLError as error:
        raise ptok.InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ptok.InputError(f"{file} has no list of `names`.") from None


def _box(where: str, line: str, names: dict[int, str]) -> tuple[str, Corners]:
    try:
        number, x, y, width, height = map(float, line.split())
    except ValueError:
        raise ptok.InputError(
            f"{where} is not a box's five numbers, such as `0 0.5 0.5 0.2 0.1`."
        ) from None
    if number not in names or not names[int(number)]:
        raise ptok.InputError(f"{where}: none of the {len(names)} names is class {number:g}.")
    if not all(0 <= share <= 1.05 for share in (x, y, width, height)):
        raise ptok.InputError(f"{where}: a centre and a size are shares of the photo, from 0 to 1.")
    return names[int(number)], (x - width / 2, y - height / 2, x + width / 2, y + height / 2)


class Yolo(Detection):
    options: YoloOptions
    in_shares = True

    def _names(self) -> dict[int, str]:
        given, folder = self.options.names, self.options.annotations
        if isinstance(given, list):
            return dict(enumerate(given))
        near = (place / name for place in (folder, *folder.parents[:2]) for name in _NAME_FILES)
        if (file := given or next(filter(Path.is_file, near), None)) is None:
            raise ptok.InputError(
                f"No classes.txt or data.yaml is in {folder} or just above it. Set `names`."
            )
        return _names_in(file)

    def labels(self) -> tuple[list[str], list[Labelled]]:
        folder, images = self.options.annotations, self.options.images
        texts = ptok.image_files(folder, [".txt"])
        files = by_stem(folder, [f for f in texts if f.name not in _NAME_FILES])
        files = {stem: file for stem, file in files.items() if file != self.options.names}
        if not files:
            raise ptok.InputError(f"{folder} holds no text files of labels.")
        names, photos = self._names(), by_stem(images, ptok.image_files(images))

        def read(stem: str) -> Labelled:
            if stem not in photos:
                raise ptok.InputError(f"{files[stem]} has no photo of its name in {images}.")
            numbered = enumerate(lines(files[stem]) if stem in files else (), 1)
            rows = [(f"{files[stem]}, line {n}", line) for n, line in numbered if line.strip()]
            return Labelled(photos[stem], None, ptok.try_each(lambda r: _box(*r, names), rows))

        stems = [*self.sample(list(photos), self.options.limit), *sorted(files.keys() - photos)]
        found = ptok.try_each(read, ptok.track(stems, "Reading labels"))
        if bare := [photo for stem, photo in photos.items() if stem not in files]:
            ptok.note(f"{len(bare)} photos have no labels, and count as empty, such as {bare[0]}.")
        return [names[number] for number in sorted(names)], found
