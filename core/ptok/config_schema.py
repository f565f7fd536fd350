"""`ptok schema`: the config as a JSON Schema, with the installed parts' options by `type`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from ptok.config import Config
from ptok.console import note
from ptok.errors import InputError
from ptok.meanings import meanings
from ptok.options import Options
from ptok.registry import Entry, plugins

Schema = dict[str, Any]

_KINDS = ("token", "task", "source", "specialist", "backbone", "schedule", "benchmark")


class _Described(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> Schema:
        made = super().model_schema(schema)
        for name, text in meanings(schema["cls"]).items():
            made.get("properties", {}).get(name, {}).setdefault("description", text)
        return made

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}  # a type of a plugin's own, which only its validator can judge


def options_schema(cls: type[Options]) -> Schema:
    """With no references, so that the schemas of many plugins can be put together."""
    whole = cls.model_json_schema(schema_generator=_Described)
    definitions = whole.pop("$defs", {})

    def inlined(node: Any, within: tuple[str, ...] = ()) -> Any:
        if isinstance(node, list):
            return [inlined(each, within) for each in node]
        if not isinstance(node, dict):
            return node
        rest = {key: inlined(value, within) for key, value in node.items() if key != "$ref"}
        name = node.get("$ref", "").rpartition("/")[2]
        if not name or name in within:  # a class that holds itself is left open there
            return rest
        return inlined(definitions[name], (*within, name)) | rest

    return inlined(whole)


def _section(kind: str) -> Schema:
    return {"$ref": f"#/$defs/{kind}"}


def _typed(kind: str) -> Schema:
    return _section(kind) | {"type": "object", "required": ["type"]}


def _part(entry: Entry) -> Schema:
    made = options_schema(entry.load().options_class())
    made["properties"]["type"] = {"description": entry.summary}
    if entry.kind == "source":
        made["properties"]["specialists"]["items"] = _typed("specialist")
    return made


def _by_type(parts: Mapping[str, Schema]) -> Schema:
    def named(name: str) -> Schema:
        return {"type": "object", "properties": {"type": {"const": name}}, "required": ["type"]}

    return {
        "properties": {"type": {"enum": list(parts)}},
        "allOf": [{"if": named(name), "then": part} for name, part in parts.items()],
    }


def schema() -> Schema:
    """It judges each key alone. `ptok check` also judges how they fit together."""
    parts: dict[str, dict[str, Schema]] = {kind: {} for kind in _KINDS}
    for entry in (entry for kind in _KINDS for entry in plugins().of_kind(kind)):
        try:
            parts[entry.kind][entry.name] = _part(entry)
        except InputError as error:
            note(str(error))
    made = options_schema(Config)
    keys = made["properties"]

    def untyped(kind: str, *choices: Schema) -> Schema:
        return _section(kind) | {"if": {"required": ["type"]}, "else": {"anyOf": list(choices)}}

    for key, kind in (("tokens", "token"), ("data", "source")):
        (names,) = keys[key].pop("patternProperties")
        keys[key] |= {"propertyNames": {"pattern": names}, "additionalProperties": _typed(kind)}
    keys["tasks"]["items"] = _typed("task")
    keys["curriculum"] |= untyped("schedule", parts["schedule"]["linear"])
    keys["backbone"] |= untyped("backbone", *parts["backbone"].values())
    benchmark = untyped("benchmark", {"required": ["path"]}) | {"type": "object"}
    keys["eval"]["properties"]["benchmarks"]["items"] = {"anyOf": [{"type": "string"}, benchmark]}
    bottleneck = keys["reasoning"]["properties"]["bottleneck"]
    bottleneck |= {"type": ["string", "boolean"], "enum": [*bottleneck["enum"], True, False]}
    for section in keys.values():
        if section["type"] in ("object", "array"):  # all of its lines may be commented out
            section["type"] = [section["type"], "null"]
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **made,
        "title": "A ptok config",
        "$defs": {kind: _by_type(each) for kind, each in parts.items()},
    }
