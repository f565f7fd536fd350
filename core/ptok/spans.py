"""`ptok fit`, `encode` and `decode`: a token type on its own, with no language model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ptok import ranks
from ptok.config import ConfigLike
from ptok.console import track
from ptok.dataset import Dataset
from ptok.encoder import fit_tokenizer, span_values
from ptok.errors import InputError, suggest, try_each
from ptok.files import read_json, require_empty
from ptok.job import Job
from ptok.options import create
from ptok.registry import plugins
from ptok.representation import Representation
from ptok.tokens import SPEC_FILE, PerceptionToken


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
    job.tasks = [task for task in job.tasks if token in task.tokens]
    with ranks.joined():
        examples = [example for group in Dataset(job).training().values() for example in group]
        kind.tokenizer.load(fit_tokenizer(job, token, span_values(examples, token)))
        ranks.on_main(lambda: kind.save(Path(out)))
    return {"tokenizer": str(out), **kind.tokenizer.statistics()}


def open_token(token: str | Path) -> tuple[PerceptionToken, Representation]:
    path = Path(token)
    if (path / SPEC_FILE).exists():
        spec = read_json(path / SPEC_FILE) | {"saved": path}
    elif names := [
        e.name for e in plugins().of_kind("token") if path.exists() and e.load().accepts(path)
    ]:
        spec = {"type": names[0], "saved": path}
    elif len(path.parts) > 1:
        raise InputError(f"{path} is not a saved tokenizer: it has no {SPEC_FILE}.")
    else:
        spec = {"type": str(token)}
    kind = create("token", spec, str(token))
    if kind.continuous:
        raise InputError(f"{token} is a continuous type: its spans are vectors, with no spelling.")
    if kind.ready and kind.tokenizer.learned:
        kind.tokenizer.load(kind.ready)
    elif kind.tokenizer.learned:
        raise InputError(f"{token} has to be fitted. Give the folder that `ptok fit` wrote.")
    return kind, create("representation", {"type": kind.representation})


def encode(token: str | Path, files: Sequence[str | Path]) -> list[str]:
    """Each file's span, as text. `token` is a registered type or a saved tokenizer's folder."""
    kind, representation = open_token(token)

    def spell(file: str | Path) -> str:
        (codes,) = kind.tokenizer.encode([representation.read(Path(file))])
        if fault := kind.grammar.fault(codes):
            raise InputError(f"{file} does not fit {kind.entry.name}: {fault}.")
        return kind.spell(codes)

    return try_each(spell, track(files, "Encoding"))


def decode(token: str | Path, spans: Sequence[str], out: str | Path) -> list[Path]:
    """Span N becomes N.png and N.npy in `out`. Gives the pictures' paths."""
    kind, representation = open_token(token)
    grammar, folder = kind.grammar, Path(out)

    def read(number: int) -> list[int]:
        found = kind.find(spans[number])
        codes = [code for *_, each in found for code in each]
        fault = grammar.fault(codes) if found or not spans[number].strip() else "it holds no span"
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
        canvas = Image.new("RGB", kind.decoder.canvas, "white")
        representation.draw(value, canvas).save(folder / f"{number}.png")
    return [folder / f"{number}.png" for number in range(count)]
