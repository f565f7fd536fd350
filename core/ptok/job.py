"""A config with its parts built and checked against each other. No data or weights are read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ptok.backbone import Backbone
from ptok.benchmarks import Benchmark, open_benchmark
from ptok.cache import model_digest
from ptok.config import ConfigLike
from ptok.config_file import read_config
from ptok.continuous import ContinuousToken
from ptok.errors import InputError, suggest, try_each
from ptok.exported import read_export
from ptok.options import Part, create
from ptok.origins import Origins
from ptok.records import Source, Specialist
from ptok.registry import Entry, plugins
from ptok.representation import Representation
from ptok.schedules import Schedule
from ptok.tasks import CurriculumTask
from ptok.tokens import Decoder, PerceptionToken
from ptok.vocabulary import spellings


def family(model: str) -> Entry:
    model_digest(model)  # names a model that cannot be found
    families = plugins().of_kind("backbone")
    if found := next((entry for entry in families if entry.load().accepts(model)), None):
        return found
    raise InputError(
        f"model: '{model}' is of no installed family ({', '.join(e.name for e in families)}). "
        "A plugin adds one by registering a `ptok.Backbone`."
    )


class Job:
    def __init__(
        self, source: ConfigLike, overrides: Sequence[str] = (), origins: Origins | None = None
    ) -> None:
        """`origins` are those of the run or the export that the config is from."""
        self._origins = origins
        self.config, self._base = config, _ = read_config(source, overrides)
        wanted = [("schedule", {"type": "linear", **config.curriculum}, "curriculum")]
        wanted += [("token", spec, f"tokens.{name}") for name, spec in config.tokens.items()]
        wanted += [("task", spec, f"tasks.{i}") for i, spec in enumerate(config.tasks)]
        parts = iter(try_each(lambda part: self._create(*part), wanted))
        self.schedule: Schedule = next(parts)
        self.tokens: dict[str, PerceptionToken] = {name: next(parts) for name in config.tokens}
        self.tasks: list[CurriculumTask] = list(parts)
        self.representations: dict[str, Representation] = {
            name: self._create("representation", {"type": token.representation}, f"tokens.{name}")
            for name, token in self.tokens.items()
        }
        spellings(self.tokens)
        for name, token in self.tokens.items():
            if isinstance(token, ContinuousToken):
                if config.reasoning.bottleneck != "none":
                    raise InputError(f"reasoning.bottleneck needs codes; tokens.{name} has none.")
                token.attach(self.backbone)
        self.schedule.check({mode for task in self.tasks for mode in task.difficulties})
        for index, task in enumerate(self.tasks):
            try:
                self._check_task(task, self.tasks[:index])
            except InputError as error:
                raise InputError(f"tasks.{index}.{error}") from None

    def _create(self, kind: str, spec: Mapping[str, Any], where: str) -> Any:
        if self._origins:
            self._origins.check(kind, spec.get("type"))
        return create(kind, spec, where, self._base)

    def _check_task(self, task: CurriculumTask, earlier: list[CurriculumTask]) -> None:
        for option in ("modes", "instructions"):
            for mode in getattr(task.options, option) or ():
                if mode not in task.difficulties:
                    hint = suggest(mode, task.difficulties)
                    raise InputError(f"{option}: unknown mode '{mode}'. {hint}")
        task.bind(self.tokens)
        if any(other.name == task.name for other in earlier):
            raise InputError(f"name: two tasks are called '{task.name}'. Give one a `name`.")
        data, names = task.options.data, self.config.data
        if data not in names and (data is not None or len(names) > 1):
            raise InputError(f"data: name an entry of `data`. {suggest(data, names)}")

    def data_of(self, task: CurriculumTask) -> str:
        return task.options.data or next(iter(self.config.data))

    # Sources are built on demand, so that a trained run answers without its data's plugins.
    @cached_property
    def sources(self) -> dict[str, Source]:
        data = self.config.data
        built = try_each(lambda n: self._create("source", data[n], f"data.{n}"), data)
        return dict(zip(data, built, strict=True))

    @cached_property
    def specialists(self) -> dict[str, list[Specialist]]:
        return {
            name: [
                self._create("specialist", spec, f"data.{name}.specialists.{index}")
                for index, spec in enumerate(source.options.specialists)
            ]
            for name, source in self.sources.items()
        }

    @cached_property
    def benchmarks(self) -> list[Benchmark]:
        return [
            open_benchmark(source, f"eval.benchmarks.{index}", self._base)
            for index, source in enumerate(self.config.eval.benchmarks)
        ]

    def check_trainable(self) -> None:
        if not self.tasks:
            raise InputError("tasks: give at least one. `ptok init` prints a config to start from.")
        if not self.config.data:
            raise InputError("data: give at least one. `ptok init` prints a config to start from.")
        shares = [task.options.share for task in self.tasks]
        if all(shares) or sum(filter(None, shares)) >= 1:
            raise InputError(
                "tasks: leave one without a `share`, and keep the shares' sum below 1."
            )
        train = self.config.train
        for library in [*train.trackers, *["bitsandbytes"] * (train.method == "qlora")]:
            if not find_spec(library):
                raise InputError(f"train: this config needs `pip install {library}`.")
        for index, task in enumerate(self.tasks):
            name = self.data_of(task)
            given = {*self.sources[name].gives, *(s.gives for s in self.specialists[name])}
            if missing := sorted(set(task.needs) - given):
                raise InputError(
                    f"tasks.{index} needs {' and '.join(missing)}, which data.{name} does not "
                    "give. Add one of the specialists that `ptok plugins` lists, or use other data."
                )
        for name, token in self.tokens.items():
            can_mix = type(token.decoder).decode_mix is not Decoder.decode_mix
            if token.options.reconstruction and not can_mix:
                raise InputError(
                    f"tokens.{name}.reconstruction: {token.entry.name} has no such loss."
                )
            if token.options.saved and not token.tokenizer.learned:
                raise InputError(f"tokens.{name}.saved: {token.entry.name} has nothing to load.")
            if token.ready:
                token.tokenizer.load(token.ready)

    @cached_property
    def backbone(self) -> Backbone:
        """Opened, but without its weights."""
        model, spec = self.config.model, self.config.backbone
        # An export takes its pictures as its run did.
        spec = read_export(Path(model)).get("config", {}).get("backbone", {}) | spec
        if "type" in spec:
            model_digest(model)
        else:
            spec["type"] = family(model).name
        backbone: Backbone = self._create("backbone", spec, "backbone")
        if not backbone.accepts(model):
            raise InputError(f"backbone.type: '{model}' is not a {backbone.entry.name} model.")
        backbone.open(model)
        return backbone

    def answering_parts(self) -> list[Part]:
        """Those that a trained model needs."""
        return [self.backbone, *self.tasks, *self.tokens.values(), *self.representations.values()]

    def parts(self) -> list[Part]:
        specialists = [each for group in self.specialists.values() for each in group]
        data = [*self.sources.values(), *specialists, *self.benchmarks]
        return [*self.answering_parts(), self.schedule, *data]

    def resolved(self) -> dict[str, Any]:
        """The config with every default filled in and every path absolute."""
        values = self.config.model_dump(mode="json")
        return values | {
            "eval": values["eval"] | {"benchmarks": [each.spec() for each in self.benchmarks]},
            "tokens": {name: token.spec() for name, token in self.tokens.items()},
            "data": {
                name: source.spec() | {"specialists": [s.spec() for s in self.specialists[name]]}
                for name, source in self.sources.items()
            },
            "tasks": [task.spec() for task in self.tasks],
            "curriculum": self.schedule.spec(),
            "backbone": self.backbone.spec(),
        }
