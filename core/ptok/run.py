"""A trained run, or a base model, ready to answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from ptok.answers import read_answer
from ptok.backbone import Block
from ptok.decoding import Engine, Reply, Request
from ptok.encoder import length
from ptok.errors import InputError, suggest, try_each
from ptok.examples import INSTRUCTIONS, Example
from ptok.files import read_json, unused_path
from ptok.folder import RunFolder
from ptok.job import Job
from ptok.machine import Written
from ptok.model import Model
from ptok.pictures import Picture
from ptok.vocabulary import Vocabulary

ImageLike = str | Path | Image.Image | Picture

_SPARE_TOKENS = 64  # a reply may be this much longer than the longest response trained on


@dataclass(frozen=True)
class Thought:
    token: str
    codes: list[int]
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

    def __init__(self, job: Job, folder: RunFolder | None, model: Model | None = None) -> None:
        self.job, self.folder, self._model = job, folder, model
        self.reply_limit = _SPARE_TOKENS + (
            folder.read_manifest()["longest_response"] if folder else 64
        )

    @classmethod
    def open(cls, folder: RunFolder) -> Run:
        folder.read_manifest()
        if not folder.weights.exists():
            raise InputError(f"{folder.path} has not finished training. `ptok train` resumes it.")
        job = Job(folder.config)
        for name, path in folder.tokenizers(job).items():
            job.tokens[name].tokenizer.load(path)
        if Vocabulary(job.tokens, job.backbone).ids != read_json(folder.vocabulary):
            raise InputError(
                f"The installed plugins give other tokens than {folder.vocabulary} lists. "
                f"Install the versions in {folder.manifest}."
            )
        return cls(job, folder)

    @property
    def model(self) -> Model:
        if self._model is None:
            model = Model(self.job.backbone, self.job.tokens, self.job.config)
            if self.folder:
                model.restore(self.folder.weights)
            self._model = model
        return self._model

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.model)

    @property
    def results(self) -> dict[str, Any]:
        """The scores on held-out data from the end of training, and the report's path."""
        if self.folder is None:
            raise InputError("A base model has no results. `ptok.evaluate` scores it.")
        paths = {"run": str(self.folder.path), "report": str(self.folder.path / "report.html")}
        return read_json(self.folder.results) | paths

    def request(
        self, example: Example, limit: int | None = None, start: Sequence[int] = (), **options: Any
    ) -> Request:
        """`start` has ids that the reply begins with."""
        backbone = self.job.backbone
        prompt = [*backbone.layout(example.prompt, None), Block(tuple(start))]
        if length(prompt) >= backbone.context:
            raise InputError(
                f"The question '{example.id}' has {length(prompt)} tokens; "
                f"the model's context is {backbone.context}."
            )
        return Request(prompt, limit or self.reply_limit, **options)

    def spell(self, reply: Reply) -> str:
        def spelled(span: Written) -> str:
            token = self.job.tokens[span.token]
            if span.cut:
                return (token.grammar.start or "") + "".join(map(token.spelling, span.codes))
            return token.spell(span.codes)

        return "".join(p if isinstance(p, str) else spelled(p) for p in reply.parts).strip()

    def decode(self, span: Written) -> Any:
        """The span's value, or None if it was cut."""
        return None if span.cut else self.job.tokens[span.token].decoder.decode([span.codes])[0]

    def ask(
        self,
        images: ImageLike | Sequence[ImageLike],
        question: str,
        *,
        mode: str = "cot",
        think: str | None = None,
        temperature: float = 0,
        seed: int = 0,
        max_tokens: int | None = None,
    ) -> Answer:
        """Answer a question. `think` names a token type that the reply must open with."""
        job = self.job
        known = {m: task.instructions for task in job.tasks[::-1] for m in task.difficulties}
        known = known or dict.fromkeys(("cot", "direct"), INSTRUCTIONS)
        if mode not in known:
            raise InputError(f"Unknown mode '{mode}'. {suggest(mode, known)}")
        if think is not None and think not in job.tokens:
            raise InputError(f"This run has no token type '{think}'. {suggest(think, job.tokens)}")
        if not question.strip():
            raise InputError("The question is empty.")
        if not temperature >= 0 or (max_tokens is not None and max_tokens < 1):
            raise InputError("The temperature must be 0 or more, and the token limit 1 or more.")
        pictures = try_each(Picture.of, [images] if isinstance(images, ImageLike) else images)
        example = Example(question[:40], mode, (*pictures, question)).asked(mode, known[mode])
        request = self.request(
            example, max_tokens, temperature=temperature, seed=seed, opening=think
        )
        (reply,) = self.engine.generate([request])
        canvas = pictures[0].load() if pictures else Image.new("RGB", (336, 336), "white")
        thoughts = []
        for span in reply.spans:
            value = self.decode(span)
            picture = None if span.cut else job.representations[span.token].draw(value, canvas)
            thoughts.append(Thought(span.token, span.codes, value, picture))
        return Answer(read_answer(reply.words), self.spell(reply), thoughts, reply.cut)


def load(run: str | Path) -> Run:
    """Open a run folder, or a base model by its name or folder."""
    folder = RunFolder(run)
    if folder.manifest.exists():
        return Run.open(folder)
    path = folder.path
    is_local = path.exists() or (len(path.parts) > 1 and path.parent.exists())
    if is_local and not (path / "config.json").exists():
        raise InputError(f"{path} is not a run folder or a model's folder.")
    return Run(Job({"model": str(run)}), None)
