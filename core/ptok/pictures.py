"""Images as the model sees them: upright, RGB, loaded when needed, and known by their content."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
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

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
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
    def of(cls, image: Picture | Image.Image | bytes | str | Path, name: str = "image") -> Picture:
        """From a file, a file's bytes or a Pillow image. A corrupt one is an `InputError` now."""
        if isinstance(image, Picture):
            return image
        if isinstance(image, Image.Image):
            rgb = _upright_rgb(image)
            return cls(digest(np.asarray(rgb)), rgb.size, rgb.copy, name)
        source, cache = image if isinstance(image, bytes) else Path(image), Cache()
        file = source if isinstance(source, Path) else None
        data, name = _bytes(source), str(file or name)
        key = digest("picture", data)
        if key not in cache:  # decode each file once, to prove that it is whole
            opened = _decode(data, name)
            orientation, rgb = opened.getexif().get(ExifTags.Base.Orientation), _upright_rgb(opened)
            remember_hash(key, rgb)
            facts = [*rgb.size, orientation if orientation in _TURNS else 1]
            cache.put(key, {"facts": np.array(facts)})
        width, height, orientation = cache.get(key)["facts"].tolist()
        return cls(key, (width, height), partial(_load, source, name), name, orientation, file)

    def value(self) -> Lazy:
        """Its pixels as a span's value: [H, W, 3] floats from 0 to 1."""
        return Lazy(self.key, lambda: np.asarray(self.load(), np.float32) / 255)

    def turn_for(self, size: tuple[float, float] | None, frame: Frame) -> Image.Transpose | None:
        """The turn that brings labels made at `size` (width, height) onto the upright picture.

        `size` is None where the labels' shape says nothing.
        """
        turn = _TURNS.get(self.orientation)
        stored = self.size[::-1] if self.orientation > 4 else self.size
        fits = {
            name: size is None or abs(size[0] * height / (size[1] * width) - 1) < 0.03
            for name, (width, height) in (("stored", stored), ("upright", self.size))
            if frame in ("auto", name)
        }
        if size and not any(fits.values()):
            raise InputError(
                f"{self.name} is {self.size[0]}x{self.size[1]}, but its labels were made for "
                f"{size[0]:g}x{size[1]:g}, another shape."
            )
        if turn is not None and sum(fits.values()) == 2:
            raise InputError(
                f"{self.name} has an EXIF rotation, and its labels could be for the pixels as "
                "stored or as shown. Set `frame: stored` or `frame: upright`."
            )
        return turn if fits.get("stored") else None


def hash_key(picture_key: str) -> str:
    return digest("perceptual hash", picture_key)


def remember_hash(picture_key: str, image: Image.Image) -> None:
    Cache().write(hash_key(picture_key), np.packbits(imagehash.phash(image, 16).hash).tobytes())


def read_pictures(paths: Sequence[Path]) -> list[Picture]:
    """`Picture.of` for many files, on all cores and ranks. The bad ones are listed together."""

    def attempt(path: Path) -> Picture | InputError:
        try:
            return Picture.of(path)
        except InputError as error:
            return error

    def read(own: Sequence[Path]) -> list[Picture]:
        pool = Parallel(-1, prefer="threads", return_as="generator", batch_size=16)
        found = list(track(pool(map(delayed(attempt), own)), "Reading images", len(own)))
        fail([str(each) for each in found if isinstance(each, InputError)])
        return found

    unique = list(dict.fromkeys(paths))
    by_path = dict(zip(unique, ranks.in_shares(read, unique), strict=True))
    return [by_path[path] for path in paths]


def image_files(folder: Path) -> list[Path]:
    """Every image below a folder, in a stable order, without hidden files."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _decode(data: bytes, name: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data))
        image.load()
    except Image.UnidentifiedImageError:
        raise InputError(f"{name} is not an image. Replace it, or take it out.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read: {error}. Replace it, or take it out.") from None
    return image


def _bytes(source: Path | bytes) -> bytes:
    return read_bytes(source) if isinstance(source, Path) else source


def _load(source: Path | bytes, name: str) -> Image.Image:
    return _upright_rgb(_decode(_bytes(source), name))


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to white
        image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
