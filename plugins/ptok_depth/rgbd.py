"""`rgbd`: a folder of photos and depth maps, paired by what their names have in common."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

import ptok
from ptok_depth.files import SUFFIXES, DepthFiles, DepthFilesOptions

_Key = tuple[str | int, ...]
# Words that say what kind of file it is, and not which frame.
_KINDS = {"color", "colors", "colour", "image", "images", "img", "photo", "photos", "rgb"}
_KINDS |= {"depth", "depths", "map", "maps", "sync"}


class RgbdOptions(ptok.SourceOptions, DepthFilesOptions):
    photos: str | None = None  # a pattern such as "*/left/*.jpg"; all other images by default
    depth: str | None = None  # by default, the files with that word in their path


def _words(name: str) -> _Key:
    words = re.findall(r"\d+|[^\W\d_]+", ptok.folded(name))
    return tuple(int(word) if word.isdecimal() else word for word in words)


class _Paired(DepthFiles):
    maps: dict[str, Path]

    def file(self, record: ptok.Record) -> Path:
        return self.maps[record.id]


class Rgbd(ptok.Source):
    options: RgbdOptions
    gives = ("depth",)

    def _files(self) -> tuple[list[Path], list[Path]]:
        """The photos and the maps, as paths below the folder."""
        options, folder = self.options, self.options.folder
        images = [path.relative_to(folder) for path in ptok.image_files(folder)]
        maps = [path.relative_to(folder) for path in ptok.image_files(folder, SUFFIXES)]
        if options.depth:
            maps = [name for name in maps if name.match(options.depth)]
        else:
            maps = [name for name in maps if "depth" in str(name).lower()]
        photos = [n for n in sorted(set(images) - set(maps)) if n.match(options.photos or "*")]
        if not photos or not maps:
            raise ptok.InputError(
                f"{folder} has {len(photos)} photos and {len(maps)} depth maps. Say which files "
                'are which, with patterns such as `photos: "rgb/*"` and `depth: "gt/*"`.'
            )
        return photos, maps

    def _pairs(self) -> list[tuple[Path, Path]]:
        groups: dict[_Key, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        patterns = (self.options.photos, self.options.depth)
        for side, names in enumerate(self._files()):
            for name in names:
                key = [word for word in _words(str(name.with_suffix(""))) if word not in _KINDS]
                for word in _words(patterns[side] or ""):  # these too only say the kind
                    if word in key:
                        key.remove(word)
                groups[tuple(key)][side].append(name)

        def pair(group: tuple[list[Path], list[Path]]) -> tuple[Path, Path]:
            photos, maps = group
            if (len(photos), len(maps)) != (1, 1):
                raise ptok.InputError(
                    f"{self.options.folder}: {', '.join(map(str, photos + maps))} is not a pair of "
                    "one photo and one depth map. Rename, or set the patterns `photos` and `depth`."
                )
            return photos[0], maps[0]

        return ptok.try_each(pair, groups.values())

    def records(self) -> list[ptok.Record]:
        folder, pairs = self.options.folder, self.sample(self._pairs(), self.options.limit)
        reader = _Paired(self.options)
        reader.entry, reader.maps = self.entry, {a.as_posix(): folder / b for a, b in pairs}
        pictures = ptok.read_pictures([folder / photo for photo, _ in pairs])
        records = [ptok.Record(*each) for each in zip(reader.maps, pictures, strict=True)]
        ptok.label(reader, records)
        return records
