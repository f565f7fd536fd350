"""A trained run, or a base model, ready to answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from ptok import bottleneck, checkpoints, ranks
from ptok.answers import read_answer
from ptok.backbone import length
from ptok.console import track
from ptok.dataset import Dataset
from ptok.decoding import Engine, Request
from ptok.encoder import Encoder
from ptok.errors import InputError, suggest, try_each
from ptok.examples import Example
from ptok.exported import read_export
from ptok.files import read_json, unused_path
from ptok.folder import RunFolder
from ptok.job import Job, family
from ptok.layout import Layout
from ptok.machine import Written
from ptok.memory import is_sharded
from ptok.model import Model
from ptok.origins import Origins
from ptok.packing import pack
from ptok.pictures import Picture
from ptok.replies import Reply
from ptok.rounds import Rounds
from ptok.tasks import INSTRUCTIONS, CurriculumTask
from ptok.trained import changes_base
from ptok.vocabulary import Vocabulary

ImageLike = str | Path | Image.Image | Picture

_SPARE_TOKENS = 64  # a reply may be this much longer than the longest response trained on


@dataclass(frozen=True)
class Thought:
    token: str
    codes: Any  # a list, or a continuous type's array
    value: Any  # None if the span was cut
    picture: Image.Image | None


@dataclass(frozen=True)
class Answer:
    answer: str | None
    text: str  # the whole reply, with its spans spelled out
    thoughts: list[Thought]
    cut: bool  # it reached the length limit

    @property
    def pictures(self) -> list[Image.Image]:
        return [thought.picture for thought in self.thoughts if thought.picture]

    def save(self, folder: str | Path) -> list[Path]:
        """Write the pictures under names that are not yet taken."""
        paths = []
        for thought in self.thoughts:
            if thought.picture:
                Path(folder).mkdir(parents=True, exist_ok=True)
                paths.append(unused_path(Path(folder), thought.token, ".png"))
                thought.picture.save(paths[-1])
        return paths


class Run:
    """Weights load on first use. `folder` is None for a base model."""

    def __init__(
        self, job: Job, folder: RunFolder | None, model: Model | None = None, weights: str = "live"
    ) -> None:
        self.job, self.folder, self._model = job, folder, model
        self.weights = checkpoints.chosen(folder, weights) if folder and not model else None
        longest = folder.read_manifest()["longest_response"] if folder else 64
        self.reply_limit = job.config.eval.max_tokens or longest + _SPARE_TOKENS

    @classmethod
    def open(cls, folder: RunFolder, weights: str = "live", overrides: Sequence[str] = ()) -> Run:
        origins = Origins(folder.path, folder.read_manifest())
        checkpoints.chosen(folder, weights)  # before a start that was cut short misses its config
        job = Job(folder.config, overrides, origins)
        for name, path in folder.tokenizers(job).items():
            job.tokens[name].tokenizer.load(path)
        if Vocabulary(job.tokens, job.backbone).ids != read_json(folder.vocabulary):
            raise InputError(
                f"The installed plugins give other tokens than {folder.vocabulary} lists. "
                f"Install the versions in {folder.manifest}."
            )
        return cls(job, folder, weights=weights)

    @property
    def model(self) -> Model:
        if self._model is None:
            job, trains = self.job, self.folder is not None
            sharded = is_sharded(job, self.reply_limit, ranks.size())
            model = Model(job.backbone, job.tokens, job.config, trains=trains, sharded=sharded)
            if self.weights:
                model.restore(self.weights)
            self._model = model
        return self._model

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.model)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.job, loaded=True)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.job, self.encoder)

    @property
    def results(self) -> dict[str, Any]:
        """The scores on held-out data from the end of training, and the report's path."""
        if self.folder is None:
            raise InputError("A base model has no results. `ptok.evaluate` scores it.")
        paths = {"run": str(self.folder.path), "report": str(self.folder.path / "report.html")}
        return read_json(self.folder.results) | paths

    @contextmanager
    def untrained(self) -> Iterator[Run]:
        """The base model: this one with its adapter off, or else a second copy."""
        config = self.job.config
        if self.folder and changes_base(config.train):
            kept = {"model", "backbone", "precision", "cache"}
            train = {"parallel": "fsdp" if self.model.sharded else "ddp"}
            sections = {"train": train, "eval": {"batch_size": config.eval.batch_size}}
            yield Run(Job(config.model_dump(include=kept) | sections), None)
        else:
            with self.model.without_adapter():
                yield self

    def prepare(self, examples: Iterable[Example]) -> None:
        distinct = {id(example): example for example in examples}.values()
        with self.model.apart():
            self.model.features.prepare(p for e in distinct for p in self.layout.pictures(e))

    def request(self, example: Example, limit: int | None = None, **options: Any) -> Request:
        prompt, context = self.layout.prompt(example), self.job.backbone.context
        if length(prompt) >= context:
            raise InputError(
                f"The question '{example.id}' has {length(prompt)} tokens; "
                f"the model's context is {context}."
            )
        options = {"constrained": self.job.config.reasoning.constrained, **options}
        return Request(prompt, limit or self.reply_limit, **options)

    def generate(
        self, examples: Sequence[Example], requests: Sequence[Request], title: str = "Answering"
    ) -> list[Reply]:
        """The replies in order. Each rank decodes its share."""
        config, engine = self.job.config, self.engine

        def decode(batch: Sequence[Request]) -> Iterator[Reply]:
            replies = engine.generate(batch, config.eval.batch_size)
            return iter(track(replies, title, len(batch), smoothing=0))

        def work(own: Sequence[int]) -> list[Reply]:
            batch = [requests[index] for index in own]
            with self.model.apart():
                if self.model.vocabulary.continuous:
                    rounds = Rounds(engine, self.layout, config)
                    return rounds.generate([examples[index] for index in own], batch, decode)
                if config.reasoning.bottleneck == "none" or not any(r.spans for r in batch):
                    return list(decode(batch))
                contexts = [self.layout.context(examples[index]) for index in own]
                return [
                    engine.reply(*each) for each in bottleneck.generate(batch, contexts, decode)
                ]

        return ranks.in_shares(work, range(len(requests)))

    def task(self, name: str) -> CurriculumTask:
        tasks = {each.name: each for each in self.job.tasks}
        if name not in tasks:
            raise InputError(f"This run has no task '{name}'. {suggest(name, tasks)}")
        return tasks[name]

    def held_out(self, task: str) -> list[Example]:
        """The questions that the run was scored on, in every mode. Needs its data."""
        return Dataset(self.job, held_out_only=True).questions(
            self.task(task), self.job.config.eval.limit
        )

    def span_losses(self, examples: Sequence[Example]) -> list[float]:
        """For each example, the training loss of its spans, a position. Drafts are seeded by
        their true values."""
        model, losses = self.model, []
        self.prepare(examples)
        with model.apart():
            for example in examples:
                blocks = [replace(b, learn=bool(b.span)) for b in self.layout.sequence(example)]
                row = pack([blocks], model.backbone.positions)
                losses.append(
                    model.forward(row).sum().item() / max(1, int(model.counts([blocks]).sum()))
                )
        return losses

    def spell(self, reply: Reply) -> str:
        def spelled(span: Written) -> str:
            token = self.job.tokens[span.token]
            if not span.cut:
                return token.spell(span.codes)
            return "".join(map(self.model.vocabulary.spell, reply.ids[span.start : span.stop]))

        return "".join(p if isinstance(p, str) else spelled(p) for p in reply.parts).strip()

    def decode(self, span: Written) -> Any:
        """The span's value, or None if it was cut."""
        return span.decoded(self.job.tokens[span.token])

    def answer(self, example: Example, reply: Reply) -> Answer:
        pictures, thoughts = example.pictures, []
        canvas = pictures[0].load() if pictures and reply.spans else None
        for span in reply.spans:
            value, size = self.decode(span), self.job.tokens[span.token].decoder.canvas
            draw = self.job.representations[span.token].draw
            picture = None if span.cut else draw(value, canvas or Image.new("RGB", size, "white"))
            thoughts.append(Thought(span.token, span.codes, value, picture))
        return Answer(read_answer(reply.words), self.spell(reply), thoughts, reply.cut)

    def ask(
        self,
        images: ImageLike | Sequence[ImageLike],
        question: str,
        *,
        mode: str = "cot",
        task: str | None = None,
        think: str | None = None,
        temperature: float = 0,
        seed: int = 0,
        max_tokens: int | None = None,
        constrained: bool | None = None,
    ) -> Answer:
        """Answer a question. `think` names a token type that the reply must open with.

        It is put as the run's first task with this mode puts its own, or as `task` does.
        """
        job = self.job
        askers = job.tasks if task is None else [self.task(task)]
        known = {"cot", "direct", *(mode for each in askers for mode in each.difficulties)}
        if mode not in known:
            raise InputError(f"Unknown mode '{mode}'. {suggest(mode, known)}")
        if think is not None and think not in job.tokens:
            raise InputError(f"This run has no token type '{think}'. {suggest(think, job.tokens)}")
        if not question.strip():
            raise InputError("The question is empty.")
        if not temperature >= 0 or (max_tokens is not None and max_tokens < 1):
            raise InputError("The temperature must be 0 or more, and the token limit 1 or more.")
        pictures = try_each(Picture.of, [images] if isinstance(images, ImageLike) else images)
        example = Example(question[:40], mode, (*pictures, question))
        asker = next((each for each in askers if mode in each.difficulties), None)
        example = asker.ask(example, mode) if asker else example.asked(mode, INSTRUCTIONS)
        request = self.request(example, max_tokens, temperature=temperature, seed=seed)
        if constrained is not None:
            request = replace(request, constrained=constrained)
        if think in self.model.vocabulary.continuous:
            cue = job.backbone.encode_text(self.model.vocabulary.continuous[think].cue)
            request = replace(request, start=cue, opening=think)
        elif think:
            lead = self.model.vocabulary.fixed_ids(think, 1)[0]
            opening = None if job.tokens[think].in_text else think
            request = replace(request, start=lead, opening=opening)
        return self.answer(example, *self.generate([example], [request]))


def load(run: str | Path, weights: str = "live", overrides: Sequence[str] = ()) -> Run:
    """Open a run folder, an export, or a base model by its name or folder.

    `weights` is `live`, `ema`, or `best` for the checkpoint with the lowest validation loss.
    `overrides` change the config that it is used with, as `KEY=VALUE`.
    """
    folder = RunFolder(run)
    if folder.manifest.exists():
        return Run.open(folder, weights, overrides)
    path = folder.path
    is_local = path.exists() or (len(path.parts) > 1 and path.parent.exists())
    if is_local and not any(path.glob("*config.json")):
        raise InputError(f"{path} is not a run folder or a model's folder.")
    if weights != "live":
        raise InputError(f"{run} is a base model, and has no '{weights}' weights.")
    export = read_export(path)
    sections = export["config"] if export else family(str(run)).load().presets
    job = Job({"model": str(run), **sections}, overrides, Origins(path, export))
    if export:  # the rows past these are the new tokens' again
        job.backbone.table_size, job.backbone.text_size = export["base"], export["text_size"]
    for token in job.tokens.values():
        if token.ready and token.tokenizer.learned:
            token.tokenizer.load(token.ready)
    return Run(job, None)
