"""Questions with a target view: IPT's released sets, and any table of images and questions."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated, Any, ClassVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

import ptok
from ptok_data import tables
from ptok_data.cells import listed, literal, picture
from ptok_data.cells import text as cell_text
from ptok_data.choices import options_in

# The released training rows open with a system prompt, which the task puts back.
_SYSTEM = re.compile(
    r"(?s)\A\s*(Let's think step by step.*?</answer> tags[^\n]*?\."
    r"|Answer the question directly.*?images\.)\s*"
)


def _any_of(*names: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    images: Any = _any_of(
        "images", "input_image_list", "image_list", "marked_image_no_arrow", "image"
    )
    num_input_images: int | None = Field(default=None, ge=1)
    target: Any = _any_of("target", "output_image_list", "topdown_map", "new_perspective")
    question: str | list[str] = _any_of(
        "question", "question_no_arrow", "instruction_list", default=...
    )
    answer: str | None = None
    output_text_list: list[str] | None = None
    choices: Annotated[list[str] | None, BeforeValidator(literal)] = Field(
        default=None, max_length=26
    )
    reasoning: str | None = None
    split: str | None = None
    scene: str | None = _any_of("scene", "scene_id", "scene_name")


def _tagged(tag: str, text: str) -> str | None:
    return found[1].strip() if (found := re.search(f"(?s)<{tag}>(.*?)</{tag}>", text)) else None


def _question(cells: Any, folder: Path, where: str, name: str) -> tuple[dict[str, Any], str | None]:
    """The fields that the `imagination` task takes, and the row's scene."""
    row = ptok.parse_row(_Row, cells, where)
    inputs = listed(row.images) or listed([cells.get(f"frame_{n}") for n in range(8)])
    targets = listed(row.target)
    if "image_list" in cells:
        inputs, targets = inputs[: row.num_input_images or 1], inputs[row.num_input_images or 1 :]
    if not inputs or len(targets) > 1:
        raise ptok.InputError(f"{where} needs one or more input images, and at most one target.")
    text, output = (
        _SYSTEM.sub("", row.question if isinstance(row.question, str) else "\n".join(row.question)),
        "".join(row.output_text_list or ()),
    )
    if not text.strip():
        raise ptok.InputError(f"{where} has an empty question.")
    choices, answer = options_in(text), cell_text(row.answer or "") or _tagged("answer", output)
    if row.choices and not choices:
        choices = tuple(row.choices)
        text += "".join(f"\n{a}: {b}" for a, b in zip(ascii_uppercase, choices, strict=False))
    if answer and choices:
        if (letter := ptok.read_answer(answer, choices)) is None:
            raise ptok.InputError(f"{where}: the answer '{answer}' is none of the choices.")
        answer = letter
    if not answer and not targets:
        raise ptok.InputError(f"{where} has neither an answer nor a target image.")
    pictures = [picture(cell, folder, where) for cell in (*inputs, *targets)]
    fields = {"id": name, "prompt": (*pictures[: len(inputs)], text), "answer": answer or None}
    fields |= {"choices": choices, "split": row.split or "", "reasoning": row.reasoning or ""}
    if thought := _tagged("think", output):
        fields["lead" if targets else "reasoning"] = thought
    return fields | ({"view": pictures[-1]} if targets else {}), row.scene


def record(fields: dict[str, Any], scene: str | None = None) -> ptok.Record:
    pictures = [part for part in fields["prompt"] if isinstance(part, ptok.Picture)]
    key = ptok.digest(
        {name: getattr(v, "key", v) for name, v in fields.items() if name != "prompt"}
    )
    return ptok.Record(
        fields["id"], pictures, {"questions": ptok.Lazy(key, lambda: [fields])}, scene
    )


def _read(
    rows: Iterable[tables.Drawn], images: Path | None = None
) -> list[tuple[str, dict[str, Any], str | None]]:
    """Each row's table, fields and scene."""

    def read(row: tables.Drawn) -> tuple[str, dict[str, Any], str | None]:
        table, name = row.table, f"{row.table.name}/{row.number}"
        return table.name, *_question(row.cells, images or table.folder, row.where, name)

    return ptok.try_each(read, rows)


class Imagined(ptok.Source):
    options: tables.TableOptions
    gives = ("questions",)

    def records(self) -> list[ptok.Record]:
        found = _read(self.options.drawn(), self.options.images)
        return [record(fields, scene) for _, fields, scene in found]


class ImaginedBenchmark(ptok.Benchmark):
    tasks: ClassVar = {"all": "imagination"}

    @classmethod
    def accepts(cls, path: Path) -> bool:
        asks = {"question", "question_no_arrow", "instruction_list"}
        files = tables.files(path, *tables.SHARDS)
        return bool(files) and all(asks & tables.columns(file) for file in files)

    def questions(self, limit: int | None) -> dict[str, list[ptok.Example]]:
        found, made = _read(tables.draw(tables.at(self.path), limit, {})), []
        for table, fields, _ in found:
            if fields["answer"] is None:
                raise ptok.InputError(f"{fields['id']} has no answer to score.")
            view = fields.get("view")
            truths = (ptok.Span("", view.value()),) if view else ()
            # A hub's shards are named SPLIT-00000-of-00002.
            stem = re.sub(r"(-\d+-of-\d+)?\.\w+$", "", table) if self.path.is_dir() else ""
            truth = fields["answer"], fields["choices"], fields["split"] or stem
            made.append(ptok.Example(fields["id"], "", fields["prompt"], truths, *truth))
        return {"all": made}
