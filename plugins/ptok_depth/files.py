"""`depth-files`: a depth map on disk for each photo, matched by name."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

import ptok
from ptok_depth.maps import Depth, DepthOptions, Larger

SUFFIXES = (".png", ".npy", ".pfm", ".pgm", ".tif", ".tiff")


def _stem(name: str) -> str:
    return ptok.folded(str(PurePosixPath(name).with_suffix("")))


class DepthFilesOptions(ptok.Options):
    folder: ptok.ConfigPath  # has a map with each photo's path and stem
    larger: Larger  # a file does not say, so there is no default
    frame: ptok.Frame = "auto"  # whether maps were made before or after a photo's EXIF rotation


class DepthFiles(ptok.Specialist):
    options: DepthFilesOptions
    gives = "depth"
    has_weights = False
    batch_size = 1  # so that every bad file is listed

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        folder = self.options.folder
        files = ptok.image_files(folder, SUFFIXES)
        return ptok.groups(files, lambda path: _stem(path.relative_to(folder).as_posix()))

    def file(self, record: ptok.Record) -> Path:
        found = self._files.get(_stem(record.id), [])
        if not found:
            wanted = (self.options.folder / record.id).with_suffix("")
            raise ptok.InputError(f"{record.id} has no depth map {wanted}.*")
        if len(found) > 1:
            raise ptok.InputError(f"{record.id} has two depth maps: {found[0]} and {found[1]}.")
        return found[0]

    def key(self, record: ptok.Record) -> str:
        data, options = self.file(record).read_bytes(), self.options
        return ptok.digest(data, options.larger, options.frame, record.picture.key)

    def label(self, records: Sequence[ptok.Record]) -> list[np.ndarray]:
        read = Depth(DepthOptions(larger=self.options.larger)).for_picture
        return [read(self.file(each), each.picture, self.options.frame) for each in records]
