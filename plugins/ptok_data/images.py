"""`images`: every photo below a folder."""

from __future__ import annotations

import ptok


class ImagesOptions(ptok.SourceOptions):
    images: ptok.ConfigPath  # a folder, searched below too


class Images(ptok.Source):
    options: ImagesOptions

    def records(self) -> list[ptok.Record]:
        folder = self.options.images
        if not (paths := ptok.image_files(folder)):
            raise ptok.InputError(f"{folder} holds no images.")
        paths = self.sample(paths, self.options.limit)
        return [
            ptok.Record(path.relative_to(folder).as_posix(), picture)
            for path, picture in zip(paths, ptok.read_pictures(paths), strict=True)
        ]
