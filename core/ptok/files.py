"""Reading users' files with errors that name them, and writing ours whole or not at all."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import unicodedata
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ptok.errors import InputError, try_each


def folded(name: str) -> str:
    """The same however Windows or macOS spell the letters' case and accents, and for any space."""
    return unicodedata.normalize("NFKC", name).casefold()


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    """With every kind of line end as a newline."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(data: bytes | str, where: str) -> Any:
    try:
        return json.loads(data)
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " * ("\n" in error.doc) + f"column {error.colno}"
        problem, near = error.msg.removesuffix(" at"), error.doc[error.pos : error.pos + 20]
        hint = " JSON Lines have one object a line, and the suffix .jsonl." * ("Extra" in problem)
        raise InputError(
            f"{where} is not valid JSON: {problem} at {place}, before {near!r}.{hint}"
        ) from None


def read_json(path: Path) -> Any:
    return _parse(read_bytes(path), str(path))


def read_json_lines(path: Path) -> list[tuple[str, Any]]:
    """Each row, after the words that name it in a message. One JSON list of rows will do too."""
    if (text := read_text(path)).lstrip().startswith("["):
        return [(f"{path}, row {n}", row) for n, row in enumerate(_parse(text, str(path)), 1)]
    lines = enumerate(text.split("\n"), 1)
    rows = [(f"{path}, line {number}", line) for number, line in lines if line.strip()]
    return try_each(lambda row: (row[0], _parse(row[1], row[0])), rows)


def read_tensors(path: Path) -> dict[str, Any]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(path)  # through a memory map
    except OSError:
        raise InputError(f"{path} is missing, or cannot be read.") from None
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}.") from None


def write_tensors(path: Path, tensors: Mapping[str, Any]) -> None:
    from safetensors.torch import save_file

    path.touch()
    mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)
    path.chmod(mode)


def _flush(path: Path) -> None:
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path for a file or a folder, which becomes `path` once it is complete.
    If `durable`, it reaches the disk first, and so is whole after a power cut too."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        if durable:
            _flush(scratch)
        try:
            scratch.replace(path)
        except OSError:
            if not (scratch.is_dir() and any(path.glob("*"))):  # another process made it meanwhile
                raise
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def require_empty(folder: Path) -> None:
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is in use. Choose another --out.")


def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """The first of stem-0, stem-1, ... that is not taken."""
    paths = (folder / f"{stem}-{number}{suffix}" for number in itertools.count())
    return next(path for path in paths if not path.exists())
