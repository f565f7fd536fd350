"""Files from the Hugging Face hub."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ptok.errors import InputError


def download(name: str, files: Sequence[str], kind: str = "model") -> Path:
    """A local folder as it is, or else the hub's `model` or `dataset`, with the matching files."""
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    try:
        return Path(snapshot_download(name, repo_type=kind, allow_patterns=list(files)))
    except Exception as error:  # the client's errors have no common base
        raise InputError(
            f"'{name}' is neither a path nor a {kind} within reach on the Hugging Face hub "
            f"({str(error).splitlines()[0]}). Give the path of a local copy."
        ) from None


def licence(model: str) -> dict[str, str]:
    """The `license` fields of a model's card."""
    from huggingface_hub import metadata_load

    try:
        card = metadata_load(download(model, ["README.md"]) / "README.md") or {}
    except (InputError, OSError, TypeError, ValueError):  # it has no card that can be read
        return {}
    return {key: value for key, value in card.items() if key.startswith("license")}
