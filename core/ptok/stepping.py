"""One step of decoding through the layers: eagerly, or on a GPU as a replayed graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ptok.console import note
from ptok.kv_cache import KeyValueCache, Places
from ptok.model import Model

Work = Callable[[], Tensor]

_GRAIN = 256  # a graph attends over a multiple of this many places
_EAGER_STEPS = 4  # at a shape, before its graph is worth capturing


class Stepper:
    fixed = False  # True if every step must feed each slot exactly one token

    def __init__(self, model: Model, slots: int, length: int) -> None:
        self.model, self.cache = model, KeyValueCache(slots, length)

    def __call__(self, embeds: Tensor, positions: Tensor, places: Places) -> Tensor:
        """[T, D] and [axes, T] to the states, [T, D]."""
        return self.model.run_layers(embeds, positions, self.cache.step(places, self.model.dtype))


def uses_graphs(model: Model) -> bool:
    return model.device.type == "cuda" and not model.sharded


def capture(work: Work) -> Work:
    """Record the kernels of `work`, which reads and writes the same memory every time."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # libraries set a stream up on its first use, which cannot be recorded
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        out = work()

    def replay() -> Tensor:
        graph.replay()
        return out

    return replay


class GraphStepper(Stepper):
    """A small model's step is otherwise spent on launching its kernels."""

    fixed = True

    def __init__(self, model: Model, slots: int, length: int, compiled: bool) -> None:
        super().__init__(model, slots, -(-length // _GRAIN) * _GRAIN)
        self.compiled, self._step = compiled, super().__call__
        if compiled:
            self._step = torch.compile(self._step, dynamic=False)
        self._inputs: list[Tensor] = []
        self._graphs: dict[tuple[int, bool], Work] = {}
        self._calls: Counter[tuple[int, bool]] = Counter()

    def _run(self, step: Callable[..., Tensor], used: int) -> Tensor:
        embeds, positions, slot, index, turn = self._inputs
        # A graph must not point at autocast's cached weights, which are freed when it ends.
        with self.model.autocast(cached=False):
            return step(embeds, positions, Places(slot, index, turn, 1, used))

    def _checked(self, plain: Work, used: int) -> Work:
        """A step can be run again without harm, so the graph is compared with the plain step."""
        try:
            replay = capture(partial(self._run, self._step, used))
            ours, wanted = replay().float(), plain().float()
            if not (ours - wanted).norm() <= 0.1 * wanted.norm():
                raise RuntimeError("it gives other results")
        except Exception as error:  # as a rule, a model that reads values back from the device
            note(f"Decoding stays eager, as its graph fails: {str(error)[:200]}")
            return plain
        return replay

    def __call__(self, embeds: Tensor, positions: Tensor, places: Places) -> Tensor:
        given = embeds, positions, places.slot, places.index, places.turn
        self._inputs = self._inputs or [each.contiguous().clone() for each in given]
        for own, each in zip(self._inputs, given, strict=True):
            own.copy_(each)
        # A compiled step has one length, as each would be compiled anew.
        used = self.cache.length if self.compiled else -(-places.used // _GRAIN) * _GRAIN
        key, plain = (used, self.model.adapted), partial(self._run, super().__call__, used)
        self._calls[key] += 1
        if self._calls[key] == _EAGER_STEPS + 1:
            self._graphs[key] = self._checked(plain, used)
        return self._graphs.get(key, plain)()
