"""The run folder: self-contained, movable, and never overwritten by another run."""

from __future__ import annotations

import io
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import yaml

from ptok import ranks
from ptok.errors import InputError
from ptok.files import atomic, read_bytes, read_json, remove, write_json, write_text
from ptok.job import Job
from ptok.origins import Origins, record
from ptok.vocabulary import Vocabulary

FORMAT = 2
_LOCK = ".lock"
# These change how the work is done, but not the weights; a run may resume with other values.
_HOW = "devices parallel row_tokens gradient_checkpointing compile"
_HOW += " save_every keep validate_every trackers"
_FREE = ("cache.", "eval.batch_size", "eval.compile", *(f"train.{key}" for key in _HOW.split()))


def _flatten(value: Any, key: str = "") -> dict[str, Any]:
    if not isinstance(value, dict | list):
        return {key[:-1]: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for name, item in items for k, v in _flatten(item, f"{key}{name}.").items()}


def _changes(saved: dict[str, Any], new: dict[str, Any]) -> list[str]:
    saved, new = _flatten(saved), _flatten(new)
    return [
        f"{key}: {saved.get(key)} there, {new.get(key)} now"
        for key in sorted(saved.keys() | new.keys())
        if saved.get(key) != new.get(key) and not key.startswith(_FREE)
    ]


def _is_ours(entry: Path) -> bool:
    """What a start that was killed before its manifest can leave behind."""
    return entry.name == _LOCK or entry.match(".*.partial")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = self.path / "manifest.json"
        self.config = self.path / "config.yaml"
        self.vocabulary = self.path / "vocabulary.json"
        self.weights = self.path / "weights.safetensors"
        self.metrics = self.path / "metrics.jsonl"
        self.validation = self.path / "validation.jsonl"
        self.hashes = self.path / "image_hashes.npy"  # of the training images
        self.checkpoints = self.path / "checkpoints"
        self.results = self.path / "results.json"  # written last: it marks a finished run

    def read_manifest(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no manifest.json.")
        manifest = read_json(self.manifest)
        if not isinstance(manifest, dict) or "ptok_format" not in manifest:
            raise InputError(f"{self.path} is not a run folder: its manifest.json is not ptok's.")
        if manifest["ptok_format"] != FORMAT:
            raise InputError(
                f"{self.path} has format {manifest['ptok_format']}, and this ptok reads format "
                f"{FORMAT}. Install the perception-tokens that its manifest.json names."
            )
        return manifest

    def read_hashes(self) -> np.ndarray:
        return np.load(io.BytesIO(read_bytes(self.hashes)))

    def tokenizers(self, job: Job) -> dict[str, Path]:
        learned = (name for name, token in job.tokens.items() if token.tokenizer.learned)
        return {name: self.path / "tokenizers" / name for name in learned}

    def is_started(self, job: Job) -> bool:
        """Does it hold this job already? If it holds anything else, refuse."""
        if not self.manifest.exists():
            if self.path.is_file() or any(not _is_ours(entry) for entry in self.path.glob("*")):
                raise InputError(f"{self.path} is in use, and is not a run. Choose another --out.")
            return False
        manifest = self.read_manifest()
        if changes := _changes(manifest["config"], job.resolved()):
            # Options may have been added since. Read today, the saved config has their defaults.
            with suppress(InputError):
                changes = _changes(Job(manifest["config"]).resolved(), job.resolved())
        if changes:
            raise InputError(
                f"{self.path} holds a run with another config. Choose another --out.\n  "
                + "\n  ".join(changes[:20])
            )
        origins = Origins(self.path, manifest)
        for part in job.parts():
            origins.check(part.entry.kind, part.entry.name)
        return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Rank 0 holds the lock. If no run was started meanwhile, a new folder is taken away."""
        with ExitStack() as held:
            ranks.on_main(lambda: self._lock(held))
            yield

    def _lock(self, held: ExitStack) -> None:
        is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(self.path / _LOCK).acquire(timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror}.") from None
        if is_new:
            held.callback(self._remove_if_unused)
        for leftover in list(self.path.rglob(".*.partial")):  # of a process that was killed
            remove(leftover)

    def _remove_if_unused(self) -> None:
        if all(map(_is_ours, self.path.iterdir())):
            remove(self.path)

    def start(self, job: Job, facts: dict[str, Any], hashes: np.ndarray) -> None:
        """Write all that is known before the first step. The manifest comes first: it claims the
        folder, so that an interrupted start is picked up again."""
        if not self.is_started(job):
            entries = [part.entry for part in job.parts()]
            versions = {e.distribution: e.version for e in entries if not e.is_file}
            versions |= {n: version(n) for n in ("perception-tokens", "torch", "transformers")}
            manifest = {
                "ptok_format": FORMAT,
                "id": uuid.uuid4().hex,
                "versions": versions,
                "parts": record(entries),
                **facts,
            }
            write_json(self.manifest, manifest | {"config": job.resolved()})
        elif self.read_manifest().get("inputs") != facts["inputs"]:
            raise InputError(
                f"The data or the base model has changed since {self.path} was started, so it "
                "cannot resume. Restore them, or choose another --out."
            )
        write_text(self.config, yaml.safe_dump(job.resolved(), sort_keys=False, allow_unicode=True))
        write_json(self.vocabulary, Vocabulary(job.tokens, job.backbone).ids)
        with atomic(self.hashes) as scratch, scratch.open("wb") as file:
            np.save(file, hashes)
        for name, folder in self.tokenizers(job).items():
            if not folder.exists():
                job.tokens[name].save(folder)
