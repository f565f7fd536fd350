"""`--plugin FILE`: a plugin that is one file, and not installed."""

from __future__ import annotations

import hashlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from ptok.errors import InputError
from ptok.files import read_bytes
from ptok.registry import plugins


def use_plugin(file: str | Path, sha256: str | None = None) -> None:
    """Run a Python file, and add the parts that its `ptok_register` gives, for this process and
    the ranks that it starts. With `sha256`, a file of any other content is not run."""
    path, installed = Path(file).resolve(), plugins()
    source = read_bytes(path)
    found = hashlib.sha256(source).hexdigest()
    if sha256 not in (None, found):
        raise InputError(f"{file} has changed: its SHA-256 is {found}, not {sha256}.")
    if found in installed.files.values():
        return
    # Under a name of its own, so that a file called `data.py` hides no other module.
    module = sys.modules[f"ptok_file_{found[:16]}"] = ModuleType(f"ptok_file_{found[:16]}")
    module.__file__ = str(path)
    try:
        exec(compile(source, path, "exec"), vars(module))  # the very bytes that were hashed
        installed.unregister(str(path))  # an earlier state of the file, as in a notebook
        installed.register(module, str(path), path.name, found, is_file=True)
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{file}, line {lines[-1]}" if lines else file
        cause = error if isinstance(error, InputError) else repr(error)
        raise InputError(f"The plugin {where} failed to load: {cause}") from error
