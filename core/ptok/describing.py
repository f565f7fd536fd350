"""`ptok plugins NAME`: a part's options, with their types, defaults and meanings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ptok.config_schema import Schema, options_schema
from ptok.errors import InputError
from ptok.options import Options, Part
from ptok.registry import KINDS, Entry, plugins

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
_WORDS = {"string": "text", "object": "section"}


def _type(schema: Schema) -> str:
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " | ".join(map(str, schema.get("enum") or [schema["const"]]))
    if "prefixItems" in schema:
        return f"[{', '.join(map(_type, schema['prefixItems']))}]"
    if "items" in schema:
        return f"[{_type(schema['items'])}, ...]"
    word: str = schema.get("format") or schema.get("type", "any")
    bounds = [f"{sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema]
    return " ".join([_WORDS.get(word, word), *bounds])


def options_of(cls: type[Options], within: str = "") -> Iterator[dict[str, Any]]:
    """The class's own come first, and then those that every part of its kind has."""
    schemas, defaults = options_schema(cls)["properties"], cls.model_construct()
    values = defaults.model_dump(mode="json", warnings=False)
    order = [name for each in cls.__mro__ for name in vars(each).get("__annotations__", ())]
    for name in sorted(schemas.keys() & set(order), key=order.index):
        if isinstance(section := getattr(defaults, name, None), Options):
            for row in options_of(type(section), f"{within}{name}."):
                key = row["name"].removeprefix(f"{within}{name}.")
                yield row | {"default": values[name].get(key, row["default"])}
            continue
        yield {
            "name": within + name,
            "type": _type(schemas[name]),
            "required": name not in values,
            "default": values.get(name),
            "meaning": schemas[name].get("description", ""),
        }


def _describe(entry: Entry) -> dict[str, Any]:
    target = entry.load()
    is_part = isinstance(target, type) and issubclass(target, Part)
    facts = {key: getattr(entry, key) for key in ("kind", "name", "distribution", "summary")}
    return facts | {"options": list(options_of(target.options_class())) if is_part else []}


def describe(name: str) -> list[dict[str, Any]]:
    """Every part of this name: parts of several kinds may share one."""
    found = plugins()
    if entries := [entry for kind in KINDS for entry in found.of_kind(kind) if entry.name == name]:
        return list(map(_describe, entries))
    raise InputError(f"No part is called '{name}'. {found.hint(name, found.entries)}")
