"""`depth-files`: a depth map on disk for each photo, matched by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

import ptok
from ptok_depth.maps import Depth, Larger, compact, read_depth

_SUFFIXES = (".png", ".npy", ".pfm", ".tif", ".tiff")


class DepthFilesOptions(ptok.Options):
    folder: ptok.ConfigPath
    larger: Larger  # a file does not say, so there is no default
    frame: ptok.Frame = "auto"


class DepthFiles(ptok.Specialist):
    options: DepthFilesOptions
    gives = "depth"
    has_weights = False
    batch_size = 1  # so that every bad file is listed

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        """By their path below the folder, without the suffix."""
        folder, files = self.options.folder, defaultdict(list)
        if not folder.is_dir():
            raise ptok.InputError(f"{folder} is not a folder.")
        for path in sorted(folder.rglob("*")):
            if path.suffix.lower() in _SUFFIXES:
                files[path.relative_to(folder).with_suffix("").as_posix()].append(path)
        return files

    def _file(self, record: ptok.Record) -> Path:
        stem = str(PurePosixPath(record.id).with_suffix(""))
        found = self._files.get(stem, [])
        if not found:
            raise ptok.InputError(f"{record.id} has no depth map {self.options.folder / stem}.*")
        if len(found) > 1:
            raise ptok.InputError(f"{record.id} has two depth maps: {found[0]} and {found[1]}.")
        return found[0]

    def key(self, record: ptok.Record) -> str:
        data, options = self._file(record).read_bytes(), self.options
        return ptok.digest(data, options.larger, options.frame, record.picture.key)

    def label(self, records: Sequence[ptok.Record]) -> list[np.ndarray]:
        maps = []
        for record in records:
            depth = read_depth(self._file(record), self.options.larger)
            height, width = depth.shape
            # A square map of a photo that is not square was squashed, as depth models' often are.
            size = None if width == height else (width, height)
            if (turn := record.picture.turn_for(size, self.options.frame)) is not None:
                depth = Depth(None).turn(depth, turn)
            maps.append(compact(depth))
        return maps
