"""`conversations`: instruction data as LLaVA's JSON or as chat messages."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

import ptok
from ptok_data import cells, tables

_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant"), "assistant"),
    "system": "system",
}
_Turns = list[tuple[str, list[str | Path | ptok.Picture]]]


class _Part(BaseModel):
    type: Literal["text", "image"]
    text: str | None = None
    image: str | None = Field(default=None, validation_alias=AliasChoices("image", "path", "url"))


class _Message(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    role: str = Field(validation_alias=AliasChoices("role", "from"))
    content: str | list[_Part] = Field(validation_alias=AliasChoices("content", "value"))


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str | None = None
    messages: list[_Message] = Field([], validation_alias=AliasChoices("conversations", "messages"))
    prompt: str | list[_Message] | None = None
    completion: str | list[_Message] | None = None
    images: Any = Field(None, validation_alias=AliasChoices("images", "image"))
    literal_tags: list[int] = []  # which `<image>` tags, from 0, are only text


def _messages(row: _Row, where: str) -> list[_Message]:
    messages = list(row.messages)
    for role, given in (("user", row.prompt), ("assistant", row.completion)):
        if given and not row.messages:
            messages += [_Message(role=role, content=given)] if isinstance(given, str) else given
    for message in messages:
        if message.role.strip().lower() not in _ROLES:
            raise ptok.InputError(f"{where}: '{message.role}' is none of {', '.join(_ROLES)}.")
        message.role = _ROLES[message.role.strip().lower()]
    if not re.fullmatch("s?(ua)+", "".join(message.role[0] for message in messages)):
        raise ptok.InputError(
            f"{where} needs `conversations`, `messages`, or `prompt` and `completion`, in which "
            "the user and the assistant take turns, and the assistant has the last."
        )
    return messages


def _turns(row: _Row, folder: Path, where: str) -> _Turns:
    """Each turn's texts and images."""
    names = cells.listed(row.images or None)
    turns: list[tuple[str, list[Any]]] = []
    tags = 0
    for message in _messages(row, where):
        parts: list[Any] = []  # None stands for the next of `names`
        if not isinstance(message.content, str):
            for part in message.content:
                parts.append(
                    part.text or "" if part.type == "text" else part.image and Path(part.image)
                )
        elif message.role != "user":
            parts = [message.content]
        else:
            # The line break that sets a tag off from the question is the format's, not the text's.
            for number, piece in enumerate(
                re.split(r"(<image>\r?\n?|\r?\n<image>\Z)", message.content)
            ):
                parts.append(None if number % 2 and tags not in row.literal_tags else piece)
                tags += number % 2
        if message.role != "user" and not all(isinstance(part, str) for part in parts):
            raise ptok.InputError(f"{where}: only the user's turns can hold images.")
        turns.append((message.role, [part for part in parts if part != ""]))
    places = sum(parts.count(None) for _, parts in turns)
    if not places and not any(isinstance(part, Path) for _, parts in turns for part in parts):
        next(parts for role, parts in turns if role == "user")[:0] = [None] * (places := len(names))
    if places != len(names) and (places or not names):
        raise ptok.InputError(f"{where} has {places} places for an image, but names {len(names)}.")
    left = iter(names)

    def resolved(part: Any) -> str | Path | ptok.Picture:
        if isinstance(part, str):
            return part
        return cells.image(str(part) if part else next(left), folder, where)

    return [(role, [resolved(part) for part in parts] or [""]) for role, parts in turns]


class Conversations(ptok.Source):
    options: tables.TableOptions
    gives = ("conversation",)

    def records(self) -> list[ptok.Record]:
        def read(drawn: tables.Drawn) -> tuple[str, _Turns]:
            row, folder = ptok.parse_row(_Row, drawn.cells, drawn.where), drawn.table.folder
            name = drawn.where.removeprefix(f"{folder}/") + f" ({row.id})" * bool(row.id)
            return name, _turns(row, self.options.images or folder, drawn.where)

        rows = ptok.try_each(read, self.options.drawn())
        paths = [p for _, turns in rows for _, parts in turns for p in parts if isinstance(p, Path)]
        pictures = dict(zip(paths, ptok.read_pictures(paths), strict=True))
        return [_record(name, turns, pictures) for name, turns in rows]


def _record(name: str, rows: _Turns, pictures: dict[Path, ptok.Picture]) -> ptok.Record:
    turns = [
        ptok.Turn[Any](
            _ROLES[role], tuple(pictures[p] if isinstance(p, Path) else p for p in parts)
        )
        for role, parts in rows
    ]
    parts = [(turn.role, part) for turn in turns for part in turn.parts]
    key = ptok.digest([(role, p if isinstance(p, str) else [p.key]) for role, p in parts])
    shown = [part for _, part in parts if isinstance(part, ptok.Picture)]
    return ptok.Record(name, shown, {"conversation": ptok.Lazy(key, lambda: turns)})
