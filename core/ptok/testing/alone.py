"""The checks that need no language model."""

from __future__ import annotations

from collections.abc import Callable
from itertools import permutations

import numpy as np
import torch
from PIL import Image

from ptok.files import read_json
from ptok.options import create
from ptok.testing.subject import Subject, require, same
from ptok.tokens import SPEC_FILE

_T = Image.Transpose
_UNDONE_BY = {turn: turn for turn in _T} | {
    _T.ROTATE_90: _T.ROTATE_270,
    _T.ROTATE_270: _T.ROTATE_90,
}


def _representation(subject: Subject) -> None:
    kind, values = subject.representation, subject.values
    require(
        all(isinstance(value, np.ndarray) for value in values),
        "Values must be numpy arrays: they are hashed, cached and saved as such.",
    )
    require(
        all(abs(kind.distance(value, value)) < 1e-4 for value in values),
        "`distance` must be 0 from a value to itself.",
    )
    require(
        any(kind.distance(a, b) > 0 for a, b in permutations(values, 2)),
        "The values are all alike. `sample` must draw from its `rng`, and `distance` must tell "
        "different values apart. If you give `values`, give two or more.",
    )
    for turn, back in _UNDONE_BY.items():
        require(
            abs(kind.distance(kind.turn(kind.turn(values[0], turn), back), values[0])) < 1e-4,
            f"`turn` by {turn.name} and then by {back.name} must give the value back.",
        )
    image = Image.new("RGB", (48, 32), "grey")
    require(isinstance(kind.draw(values[0], image), Image.Image), "`draw` must give an image.")
    require(len(image.getcolors(2**24) or ()) == 1, "`draw` must draw on a copy of the picture.")
    for written in ([values[1], None], [None, None]):
        require(
            np.isfinite(list(kind.metrics(written, values[:2]).values())).all(),
            "`metrics` must be finite, also where spans are missing (None).",
        )


def _vectors(subject: Subject) -> None:
    spans = subject.spans
    require(
        all(isinstance(span, np.ndarray) and np.isfinite(span).all() for span in spans),
        "A continuous type's `encode` must give a numpy array of finite floats for each value.",
    )
    require(
        len({span.shape for span in spans}) == 1,
        "A continuous type's spans must all have one shape, whatever the value's.",
    )


def _grammar(subject: Subject) -> None:
    token, spans = subject.token, subject.spans
    require(len(spans) == len(subject.values), "`encode` must give one span for each value.")
    if token.continuous:
        return _vectors(subject)
    grammar, size = token.grammar, token.tokenizer.size
    require(
        all(slot and slot.start >= 0 and slot.stop <= size for slot in grammar.slots),
        f"The grammar's ranges must lie within the tokenizer's `size`, range({size}).",
    )
    for codes in spans:
        require(
            isinstance(codes, list) and all(isinstance(code, int) for code in codes),
            "`encode` must give a list of Python ints for each value; `.tolist()` makes one.",
        )
        require(
            not (fault := grammar.fault(codes)),
            f"`encode` gives a span that the grammar refuses: {fault}. Change one of the two.",
        )
        found = [code for *_, each in token.find(token.spell(codes)) for code in each]
        require(found == codes, "`find` must read back the codes that `spell` writes.")
    # A model may write any span that the grammar allows, and not only those that `encode` gives.
    rng, image = np.random.default_rng(0), Image.new("RGB", (48, 32))
    picks: list[Callable[[range], int]] = [min, max, lambda slot: int(rng.choice(slot))]
    for items in (grammar.least, grammar.most):
        for pick in picks:
            try:
                (value,) = token.decoder.decode([list(map(pick, grammar.slots * items))])
                subject.representation.draw(value, image)
                finite = np.isfinite(subject.representation.distance(value, subject.values[0]))
            except Exception as error:
                error.add_note(f"Spans of {items} items must decode, draw and have a distance.")
                raise
            require(finite, f"`distance` must be finite for any span of {items} items.")


def _round_trip(subject: Subject) -> None:
    values, distance = subject.values, subject.representation.distance
    require(len(subject.decoded) == len(values), "`decode` must give one value for each span.")
    own = np.mean([distance(*pair) for pair in zip(subject.decoded, values, strict=True)])
    apart = np.mean([distance(*pair) for pair in permutations(values, 2)])
    require(
        own <= subject.tolerance * apart,
        f"Decoded values are {own:.3g} from their originals, and different values are {apart:.3g} "
        f"apart; the first may be {subject.tolerance:g} of the second. `decode` must undo "
        "`encode`, in the same units and order. A learned one may need more codes or a longer fit.",
    )


def _determinism(subject: Subject) -> None:
    token, spans, values = subject.token, subject.spans, subject.values
    require(
        all(map(same, (token.tokenizer.encode([value])[0] for value in values[::-1]), spans[::-1])),
        "A value got other codes the second time, alone. Codes are cached, so `encode` must not "
        "depend on chance or on its batch, nor update a codebook: put networks in eval mode.",
    )
    require(all(map(same, values, subject.values)), "`encode` must leave its values as they are.")
    require(
        all(
            same(token.decoder.decode([s])[0], d, tolerance=1e-3)
            for s, d in zip(spans, subject.decoded, strict=True)
        ),
        "A span decoded to another value the second time, alone. `decode` must not depend on "
        "chance or on its batch.",
    )
    require(
        all(map(same, subject.fresh().tokenizer.encode(subject.values), spans)),
        "A second instance gives other codes, and so would each rank. All chance in `fit` must "
        "come from its `seed`, and the constructor must have none.",
    )


def _save_and_load(subject: Subject) -> None:
    token, folder = subject.token, subject.saved
    loaded = create("token", read_json(folder / SPEC_FILE))
    if loaded.tokenizer.learned:
        loaded.tokenizer.load(folder)
    fix = "`save` must write, and `load` restore, all that `fit` learned."
    codes, decoded = loaded.tokenizer.encode(subject.values), loaded.decoder.decode(subject.spans)
    require(all(map(same, codes, subject.spans)), f"Once loaded, it gives other codes. {fix}")
    require(all(map(same, decoded, subject.decoded)), f"Once loaded, it decodes otherwise. {fix}")
    require(loaded.new_tokens() == token.new_tokens(), f"Once loaded, it has other tokens. {fix}")
    pair = [each.features() for each in (loaded, token)]
    require(
        same(*(each.cpu() if isinstance(each, torch.Tensor) else each for each in pair)),
        f"Once loaded, it has other `features`. They must not depend on chance, and {fix}",
    )


def _aids(subject: Subject) -> None:
    token = subject.token
    if token.continuous or token.in_text:
        return
    size, features = token.tokenizer.size, token.features()
    require(
        features is None or (features.ndim == 2 and len(features) == size),
        f"`features` must be a tensor with one row for each of the {size} codes.",
    )
    require(features is None or features.isfinite().all(), "`features` must be finite.")
    codes = torch.arange(size)[:: -(-size // 256)]
    certain = torch.nn.functional.one_hot(codes, size).float()
    soft, merit = token.tokenizer.soft_targets(codes), token.tokenizer.merit(certain)
    for name, scores in (("soft_targets", certain if soft is None else soft), ("merit", merit)):
        require(
            scores.shape == certain.shape
            and torch.allclose(scores[certain.bool()], scores.amax(1), atol=1e-3),
            f"`{name}` must give each row {size} numbers, none above that of its true code.",
        )
    require(
        soft is None or ((soft.sum(1) - 1).abs() < 1e-3).all(),
        "`soft_targets` must give distributions, each with a sum of 1.",
    )


CHECKS = {
    "representation": _representation,
    "grammar": _grammar,
    "round trip": _round_trip,
    "determinism": _determinism,
    "save and load": _save_and_load,
    "learning aids": _aids,
}
