"""Writes examples as IPT's training parquet."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
from PIL import Image
from pyarrow import parquet

import ptok

_TEXTS = pyarrow.list_(pyarrow.string())
_SCHEMA = pyarrow.schema(
    {
        "image_list": pyarrow.list_(pyarrow.binary()),
        "num_input_images": pyarrow.int64(),
        "instruction_list": _TEXTS,
        "output_text_list": _TEXTS,
    }
)


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.convert("RGB").save(file, "PNG", compress_level=1)
    return file.getvalue()


def _row(
    example: ptok.Example, representations: Mapping[str, ptok.Representation]
) -> dict[str, Any]:
    if not example.pictures or any(turn.role != "system" for turn in example.history):
        raise ptok.InputError(f"{example.id}: IPT's format has one turn, with at least one image.")
    images, outputs = [picture.load() for picture in example.pictures], [""]
    for part in example.response:
        if isinstance(part, str):
            outputs[-1] += part
        else:  # a span is its true value, drawn, between two pieces of text
            images.append(representations[part.token].draw(part.value.load(), images[0]))
            outputs.append("")
    system = [str(part) for turn in example.history for part in turn.parts]
    return {
        "image_list": list(map(_png, images)),
        "num_input_images": len(example.pictures),
        "instruction_list": ["\n\n".join([*system, example.question])],
        "output_text_list": outputs,
    }


def write(
    stem: Path, examples: Sequence[ptok.Example], representations: Mapping[str, ptok.Representation]
) -> None:
    rows: Iterator[dict[str, Any]] = (
        _row(each, representations) for each in ptok.track(examples, "Writing")
    )
    with parquet.ParquetWriter(stem.with_suffix(".parquet"), _SCHEMA) as file:
        while batch := list(islice(rows, 64)):
            file.write_table(pyarrow.Table.from_pylist(batch, _SCHEMA))
