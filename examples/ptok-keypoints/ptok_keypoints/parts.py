"""The representation, its token type, a reader of COCO's JSON, and a task."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

import ptok

_MIRRORED = [0, *(joint for left in range(1, 17, 2) for joint in (left + 1, left))]
_BINS = 128  # along each side; the code after them is "not labelled"


class _Person(BaseModel):
    keypoints: list[float] = Field(min_length=51, max_length=51)  # x, y and visibility, in turn
    width: PositiveFloat
    height: PositiveFloat
    file_name: str = ""

    def pose(self) -> np.ndarray:
        rows = np.reshape(self.keypoints, (17, 3))
        return np.where(rows[:, 2:] > 0, rows[:, :2] / (self.width, self.height), np.nan).clip(0, 1)


class Keypoints(ptok.Representation):
    """One person's [17, (x, y)] as shares of the picture, in COCO's order. NaN is not labelled."""

    def read(self, path: Path) -> np.ndarray:
        return ptok.parse_row(_Person, ptok.read_json(path), str(path)).pose()

    def turn(self, value: np.ndarray, turn: Image.Transpose) -> np.ndarray:
        mirrors = np.linalg.det(ptok.turn_vectors(np.eye(2), turn)) < 0  # left becomes right
        return ptok.turn_vectors((value[_MIRRORED] if mirrors else value) - 0.5, turn) + 0.5

    def draw(self, value: np.ndarray, image: Image.Image) -> Image.Image:
        pen = ImageDraw.Draw(image := image.copy())
        for joint in np.flatnonzero(np.isfinite(value[:, 0])):
            pen.circle(value[joint] * image.size, image.width / 80, "lime" if joint % 2 else "red")
        return image

    def distance(self, value: np.ndarray, truth: np.ndarray) -> float:
        gaps = np.linalg.norm(value - truth, axis=1)[np.isfinite(truth[:, 0])]
        return float(np.nan_to_num(gaps, nan=1).sum() / max(1, len(gaps)))  # 1 for one left out

    def metrics(self, values: Sequence, truths: Sequence) -> dict[str, float]:
        gaps = [self.distance(v, t) for v, t in zip(values, truths, strict=True) if v is not None]
        return {"distance": float(np.mean(gaps))} if gaps else {}

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return np.where(rng.random((17, 1)) < 0.9, rng.random((17, 2)), np.nan)


class _Bins(ptok.Tokenizer, ptok.Decoder):
    size = _BINS + 1

    def encode(self, values: Sequence[np.ndarray]) -> list[list[int]]:
        bins = (np.reshape(values, (-1, 34)) * _BINS).clip(0, _BINS - 1)
        return np.nan_to_num(bins, nan=_BINS).astype(int).tolist()

    def decode(self, spans: Sequence[Sequence[int]]) -> list[np.ndarray]:
        codes = np.reshape(spans, (-1, 17, 2))
        return list(np.where((codes < _BINS).all(2, keepdims=True), (codes + 0.5) / _BINS, np.nan))


class Pixels(ptok.PerceptionToken):
    representation, default_prefix = "keypoints", "JOINT"
    tokenizer = decoder = _Bins()

    @property
    def grammar(self) -> ptok.Grammar:
        start, end = f"<{self.prefix}_START>", f"<{self.prefix}_END>"
        return ptok.Grammar((range(_BINS + 1),) * 2, least=17, most=17, start=start, end=end)

    def features(self) -> torch.Tensor:
        """Waves over the place, so that near places learn together, and a flag for no place."""
        angles = torch.linspace(0, torch.pi, _BINS)[:, None] * 2 ** torch.arange(4)
        return torch.block_diag(torch.cat([angles.sin(), angles.cos()], 1) / 2, torch.ones(1, 1))


class PeopleOptions(ptok.SourceOptions):
    annotations: ptok.ConfigPath  # such as person_keypoints_train2017.json
    images: ptok.ConfigPath  # the folder of its photos
    min_keypoints: PositiveInt = 8  # that a person has labelled
    frame: ptok.Frame = "auto"  # whether labels are for rotated photos as stored, or upright


class People(ptok.Source):
    options: PeopleOptions
    gives = ("keypoints",)

    def records(self) -> list[ptok.Record]:
        options, path = self.options, self.options.annotations
        try:
            file = ptok.read_json(path)
            images = {image["id"]: image for image in file["images"]}
            rows = {row["id"]: images[row["image_id"]] | row for row in file["annotations"]}
        except (KeyError, TypeError) as error:
            raise ptok.InputError(f"{path} is not in COCO's format: it lacks {error}.") from None
        found = {n: ptok.parse_row(_Person, row, f"{path}, id {n}") for n, row in rows.items()}
        least = options.min_keypoints
        seen = [n for n in found if np.count_nonzero(found[n].keypoints[2::3]) >= least]
        names, kind, records = self.sample(seen, options.limit), Keypoints(None), []
        pictures = ptok.read_pictures([options.images / found[n].file_name for n in names])
        for name, picture in zip(names, pictures, strict=True):
            turn = picture.turn_for((found[name].width, found[name].height), options.frame)
            pose = found[name].pose() if turn is None else kind.turn(found[name].pose(), turn)
            records.append(ptok.Record(str(name), picture, {"keypoints": ptok.Lazy.of(pose)}))
        return records


class RaisedHands(ptok.CurriculumTask):
    representations = needs = ("keypoints",)

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> Iterator[ptok.Example]:
        for record in records:
            span, name = ptok.Span(self.token, record.values["keypoints"]), record.id
            who = "the person at ({:.0%},{:.0%})".format(*np.nanmean(pose := span.value.load(), 0))
            yield ptok.Example(name, "atomic", (record.picture, f"The pose of {who}?"), (span,))
            if np.isfinite(pose[[5, 6, 9, 10]]).all():  # the shoulders and the wrists
                question = (record.picture, f"How many hands does {who} hold above the shoulder?")
                count = str((pose[9:11, 1] < pose[5:7, 1]).sum())
                yield ptok.Example(name, "cot", question, (span, f" Answer: {count}"), count)
                yield ptok.Example(name, "direct", question, (count,), count)
