"""The size that BAGEL brings a picture to."""

from __future__ import annotations

_MOST_PIXELS = 1_806_336


def fitted(size: tuple[int, int], smallest: int, largest: int, stride: int) -> tuple[int, int]:
    """Keeps the shape, up to the stride. The largest side wins over the smallest."""

    def scaled(by: float) -> tuple[int, int]:
        width, height = (max(1, round(round(side * by) / stride)) * stride for side in size)
        return width, height

    size = scaled(max(min(largest / max(size), 1), smallest / min(size)))
    if size[0] * size[1] > _MOST_PIXELS:
        size = scaled(_MOST_PIXELS / (size[0] * size[1]))  # with no square root, as it was trained
    return scaled(largest / max(size)) if max(size) > largest else size
