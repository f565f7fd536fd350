"""`ptok fit`, `encode` and `decode`: a token type on its own, with no language model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ptok.config import ConfigLike
from ptok.console import track
from ptok.dataset import Dataset
from ptok.encoder import fit_tokenizer, span_values
from ptok.errors import InputError, suggest, try_each
from ptok.files import read_json, require_empty
from ptok.job import Job
from ptok.options import create
from ptok.representation import Representation
from ptok.tokens import SPEC_FILE, PerceptionToken

_CANVAS = 336  # the side of a picture, for values that have no size of their own


def fit(
    config: ConfigLike, token: str, out: str | Path, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Fit the config's token type of this name on its training data, and save it into `out`."""
    job = Job(config, overrides)
    job.check_trainable()
    if token not in job.tokens:
        raise InputError(f"The config has no token '{token}'. {suggest(token, job.tokens)}")
    kind = job.tokens[token]
    if not kind.tokenizer.learned or kind.options.saved:
        raise InputError(f"tokens.{token} has nothing to fit: it is fixed, or names a saved one.")
    require_empty(Path(out))
    job.tasks = [task for task in job.tasks if task.token == token]
    examples = [example for group in Dataset(job).training().values() for example in group]
    kind.tokenizer.load(fit_tokenizer(job, token, span_values(examples, token)))
    kind.save(Path(out))
    return {"tokenizer": str(out), **kind.tokenizer.statistics()}


def _open(token: str | Path) -> tuple[PerceptionToken, Representation]:
    folder = Path(token)
    if saved := (folder / SPEC_FILE).exists():
        kind = create("token", read_json(folder / SPEC_FILE), str(folder))
    elif len(folder.parts) > 1:
        raise InputError(f"{folder} is not a saved tokenizer: it has no {SPEC_FILE}.")
    else:
        kind = create("token", {"type": str(token)})
    if kind.tokenizer.learned and not saved:
        raise InputError(f"{token} has to be fitted. Give the folder that `ptok fit` wrote.")
    if saved:
        kind.tokenizer.load(folder)
    return kind, create("representation", {"type": kind.representation})


def encode(token: str | Path, files: Sequence[str | Path]) -> list[str]:
    """Each file's span, as text. `token` is a registered type or a saved tokenizer's folder."""
    kind, representation = _open(token)

    def spell(file: str | Path) -> str:
        (codes,) = kind.tokenizer.encode([representation.read(Path(file))])
        if fault := kind.grammar.fault(codes):
            raise InputError(f"{file} does not fit {kind.entry.name}: {fault}.")
        return kind.spell(codes)

    return try_each(spell, track(files, "Encoding"))


def decode(token: str | Path, spans: Sequence[str], out: str | Path) -> list[Path]:
    """Span N becomes N.png and N.npy in `out`. Gives the pictures' paths."""
    kind, representation = _open(token)
    grammar, folder = kind.grammar, Path(out)
    known = {kind.spelling(code): code for code in range(kind.tokenizer.size)}

    def read(number: int) -> list[int]:
        found = [s for s in re.findall(r"<[^<>]*>", spans[number]) if s not in grammar.markers]
        if strange := [spelling for spelling in found if spelling not in known]:
            raise InputError(f"Span {number} holds {strange[0]}, no token of {kind.entry.name}.")
        codes = [known[spelling] for spelling in found]
        fault = grammar.fault(codes)
        if not fault and not codes and spans[number].strip():
            fault = "it has no codes"
        if fault:
            raise InputError(f"Span {number} does not fit {kind.entry.name}: {fault}.")
        return codes

    count = len(spans)
    while count and not spans[count - 1].strip() and not grammar.can_vanish:
        count -= 1  # blank lines at the end of a file
    parsed = try_each(read, range(count))
    require_empty(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for number, codes in enumerate(track(parsed, "Decoding")):
        (value,) = kind.decoder.decode([codes])
        np.save(folder / f"{number}.npy", value)
        side = getattr(kind.options, "size", _CANVAS)
        representation.draw(value, Image.new("RGB", (side, side), "white")).save(
            folder / f"{number}.png"
        )
    return [folder / f"{number}.png" for number in range(count)]
