"""The prepared cache: one file for each result, named by a hash of all that affects it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from ptok.errors import InputError
from ptok.files import atomic


def _jsonable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    raise TypeError(f"cannot hash a {type(value).__name__}")


def digest(*values: Any) -> str:
    """A stable hash of JSON values, bytes and arrays."""
    text = json.dumps(values, sort_keys=True, default=_jsonable)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def seed_from(*values: Any) -> int:
    """A seed of 60 bits, from what `digest` takes."""
    return int(digest(*values)[:15], 16)


@dataclass(frozen=True, slots=True)
class Lazy:
    """A value that is loaded when needed, so that memory does not grow with the data."""

    key: str  # equal keys mean equal values
    load: Callable[[], Any] = field(compare=False)

    @classmethod
    def of(cls, value: Any) -> Lazy:
        """For a small value that is at hand."""
        return cls(digest(value), lambda: value)


def model_digest(model: str) -> str:
    """Changes when a model does: by its commit on the hub, or by its files' sizes and times."""
    if Path(model).is_dir():
        files = sorted(path for path in Path(model).iterdir() if path.is_file())
        return digest([(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in files])
    return _on_the_hub(model)


@cache
def _on_the_hub(model: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return digest(model, Path(hf_hub_download(model, "config.json")).parent.name)
    except Exception as error:  # the client's errors have no common base
        raise InputError(
            f"The model '{model}' is neither a folder nor a Hugging Face model within reach "
            f"({str(error).splitlines()[0]})"
        ) from None


class Cache:
    """Lives in $PTOK_CACHE, or ~/.cache/ptok. Safe to share between processes, and to delete."""

    def __init__(self) -> None:
        self.root = Path(os.environ.get("PTOK_CACHE") or "~/.cache/ptok").expanduser()

    def path(self, key: str) -> Path:
        return self.root / key[:2] / key

    def __contains__(self, key: str) -> bool:
        return self.path(key).exists()

    def write(self, key: str, data: bytes) -> None:
        with atomic(self.path(key), durable=False) as scratch:
            scratch.write_bytes(data)

    def remembered(self, key: str, work: Callable[[], Any]) -> Any:
        """A result in JSON, which is worked out if it is not there."""
        if key not in self:
            self.write(key, json.dumps(work()).encode())
        return json.loads(self.path(key).read_bytes())

    def put(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.write(key, save({name: np.ascontiguousarray(a) for name, a in arrays.items()}))

    def get(self, key: str) -> dict[str, np.ndarray]:
        """Read through a memory map."""
        return dict(sorted(load_file(self.path(key)).items()))
