"""Images as the model sees them: upright, RGB, loaded when needed, and known by their content."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import imagehash
import numpy as np
from joblib import Parallel, delayed
from PIL import ExifTags, Image, ImageOps

from ptok import ranks
from ptok.cache import Cache, Lazy, digest
from ptok.console import track
from ptok.errors import InputError, fail
from ptok.files import read_bytes

Frame = Literal["auto", "stored", "upright"]
"""Whether labels were made on a photo's pixels as stored, or after its EXIF rotation."""

HASH_BYTES = 32

MAX_PIXELS = 250_000_000  # the largest phone sensors have 200 million
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below that
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Pillow reads no HEIC, but a folder's iPhone photos must be named, and not passed over.
_SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png"}
_SUFFIXES |= {".ppm", ".tif", ".tiff", ".webp"}
_T = Image.Transpose
_TURNS = {
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_270,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_90,
}


@dataclass(frozen=True, slots=True)
class Picture:
    key: str  # equal keys mean equal pixels
    size: tuple[int, int]  # upright (width, height)
    load: Callable[[], Image.Image] = field(compare=False)
    name: str = field(default="image", compare=False)
    orientation: int = 1  # EXIF's
    file: Path | None = field(default=None, compare=False)  # if it is a file's, whole

    @classmethod
    def of(
        cls,
        image: Picture | Image.Image | bytes | str | Path,
        name: str = "image",
        *,
        spill: bool = False,
    ) -> Picture:
        """From a file, a file's bytes or a Pillow image. A corrupt one is an `InputError` now.
        With `spill`, bytes are kept in the cache and not in memory."""
        if isinstance(image, Picture):
            return image
        if isinstance(image, Image.Image):
            rgb = _upright_rgb(image)
            return cls(digest(np.asarray(rgb)), rgb.size, rgb.copy, name)
        source, cache = image if isinstance(image, bytes) else Path(image), Cache()
        data, name = _bytes(source), str(source) if isinstance(source, Path) else name
        key = digest("picture", data)
        if key not in cache:  # decode each file once, to prove that it is whole
            rgb, orientation = _decode(data, name)
            remember_hash(key, rgb)
            cache.put(key, {"facts": np.array([*rgb.size, orientation])})
        if spill and isinstance(source, bytes):
            if (kept := digest("file", key)) not in cache:
                cache.write(kept, data)
            source = cache.path(kept)
        width, height, orientation = cache.get(key)["facts"].tolist()
        file = source if isinstance(source, Path) else None
        return cls(key, (width, height), partial(_load, source, name), name, orientation, file)

    @classmethod
    def each(cls, paths: Iterable[Path]) -> dict[Path, Picture | InputError]:
        """`of` for many files, on all cores and ranks. A bad one gives its error, to be listed."""

        def attempt(path: Path) -> Picture | InputError:
            try:
                return cls.of(path)
            except InputError as error:
                return error.with_traceback(None)

        def read(own: Sequence[Path]) -> list[Picture | InputError]:
            pool = Parallel(-1, prefer="threads", return_as="generator", batch_size=16)
            return list(track(pool(map(delayed(attempt), own)), "Reading images", len(own)))

        unique = list(dict.fromkeys(paths))
        return dict(zip(unique, ranks.in_shares(read, unique), strict=True))

    def value(self) -> Lazy:
        """Its pixels as a span's value: [H, W, 3] floats from 0 to 1."""
        return Lazy(self.key, lambda: np.asarray(self.load(), np.float32) / 255)

    def fits(self, size: tuple[float, float] | None, frame: Frame) -> list[str]:
        """The frames, of those that `frame` allows, in which the picture has this shape."""
        stored = self.size[::-1] if self.orientation > 4 else self.size
        return [
            name
            for name, (width, height) in (("stored", stored), ("upright", self.size))
            if frame in ("auto", name)
            and (size is None or abs(size[0] * height / (size[1] * width) - 1) < 0.03)
        ]

    def turn_for(self, size: tuple[float, float] | None, frame: Frame) -> Image.Transpose | None:
        """The turn that brings labels made at `size` (width, height) onto the upright picture.

        `size` is None where the labels' shape says nothing.
        """
        turn, fits = _TURNS.get(self.orientation), self.fits(size, frame)
        if size and not fits:
            raise InputError(
                f"{self.name} is {self.size[0]}x{self.size[1]}, but its labels were made for "
                f"{size[0]:g}x{size[1]:g}, another shape."
            )
        if turn is not None and len(fits) == 2:
            raise InputError(
                f"{self.name} has an EXIF rotation, and its labels could be for the pixels as "
                "stored or as shown. Set `frame: stored` or `frame: upright`."
            )
        return turn if "stored" in fits else None


def hash_key(picture_key: str) -> str:
    return digest("perceptual hash", picture_key)


def remember_hash(picture_key: str, image: Image.Image) -> None:
    Cache().write(hash_key(picture_key), np.packbits(imagehash.phash(image, 16).hash).tobytes())


def read_pictures(paths: Sequence[Path]) -> list[Picture]:
    """`Picture.of` for many files, on all cores and ranks. The bad ones are listed together."""
    found = Picture.each(paths)
    fail([str(each) for each in found.values() if isinstance(each, InputError)])
    return [each for path in paths if isinstance(each := found[path], Picture)]


def image_files(folder: Path, suffixes: Collection[str] = _SUFFIXES) -> list[Path]:
    """Every image below a folder and its links, in a stable order, without hidden files."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name[0] != "."]
        found += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def upright_size(path: Path) -> tuple[int, int] | None:
    """None if the file is no image."""
    try:
        with Image.open(path) as image:
            return image.size[::-1] if _orientation(image) > 4 else image.size
    except OSError:
        return None


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in _TURNS else 1


def _decode(data: bytes, name: str) -> tuple[Image.Image, int]:
    """The upright pixels, and the EXIF orientation."""
    try:
        image = Image.open(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        return _upright_rgb(image), _orientation(image)
    except Image.DecompressionBombError:
        raise InputError(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{name} is not an image in a known format. Save it as JPEG or PNG, or take it out."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{name} cannot be read: {error}. Replace it, or take it out.") from None


def _bytes(source: Path | bytes) -> bytes:
    return read_bytes(source) if isinstance(source, Path) else source


def _load(source: Path | bytes, name: str) -> Image.Image:
    return _decode(_bytes(source), name)[0]


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":  # Pillow would take 0 to 1 for black
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray(values * 255 if values.max() <= 1 else values)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to white
        image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def data_url(image: Image.Image, longest: int, quality: int = 92) -> str:
    """As a JPEG with no side above `longest`."""
    image, file = image.convert("RGB"), io.BytesIO()
    image.thumbnail((longest, longest))
    image.save(file, "JPEG", quality=quality)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
