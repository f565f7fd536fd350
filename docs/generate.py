"""Writes docs/reference from the code. `make docs` runs it, and a test holds the pages current."""

import ast
import html
import inspect
import json
import textwrap
from pathlib import Path

import typer

import ptok
from ptok.cli import application
from ptok.config import Config
from ptok.describing import options_of
from ptok.registry import KINDS, Hooks

FOLDER = Path(__file__).with_name("reference")
INTERFACES = """Registry PerceptionToken Tokenizer Decoder ContinuousToken VectorNetwork
Representation CurriculumTask Source Specialist Benchmark Schedule Backbone"""


def cell(text):
    """Markdown's code spans show their text as it is."""
    parts = enumerate(" ".join(str(text).split()).split("`"))
    escaped = (part if number % 2 else html.escape(part, quote=False) for number, part in parts)
    return "`".join(escaped).replace("|", "\\|")


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *([cell(each) for each in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def options_table(options):
    def default(option):
        if option["required"] or option["default"] in (None, "", [], {}):
            return "required" * option["required"]
        return f"`{textwrap.shorten(json.dumps(option['default']), 70, placeholder=' ...')}`"

    rows = (
        (f"`{o['name']}`", o["type"].replace(" |", ","), default(o), o["meaning"]) for o in options
    )
    return table(["Key", "Type", "Default", "Meaning"], rows)


def options():
    yield "# Options"
    yield "`ptok plugins NAME` prints the same for any installed part."
    yield "## The config"
    yield options_table(options_of(Config))
    shared = {"token": ptok.TokenOptions, "task": ptok.TaskOptions, "source": ptok.SourceOptions}
    shared["benchmark"] = ptok.BenchmarkOptions
    for kind in (kind for kind in KINDS if kind not in ("format", "recipe", "command")):
        yield f"## Of a {kind}"
        if common := list(options_of(shared[kind])) if kind in shared else []:
            yield options_table(common)
        for entry in ptok.plugins().of_kind(kind):
            own = [each for each in options_of(entry.load().options_class()) if each not in common]
            if entry.distribution == "perception-tokens" and own:
                yield f"### {entry.name}"
                yield cell(entry.summary[:1].upper() + entry.summary[1:]) + "."
                yield options_table(own)


def cli():
    yield "# Command line"
    yield "[Commands](../commands.md) has their Python forms and the details."
    for name, command in typer.main.get_command(application()).commands.items():
        yield f"## ptok {name}"
        yield cell(command.help)
        rows = []
        for each in command.params:
            is_option = each.param_type_name == "option"
            names = (
                " / ".join([*each.opts, *each.secondary_opts]) if is_option else each.name.upper()
            )
            default = "" if each.default is None or each.default is False else f"`{each.default}`"
            rows.append((f"`{names}`", "required" if each.required else default, each.help or ""))
        yield table(["Argument", "Default", "Meaning"], rows)


def outline(cls):
    """The class without its private parts and the bodies of its methods."""
    source = textwrap.dedent(inspect.getsource(cls))
    lines, (definition,) = source.splitlines(), ast.parse(source).body
    for node in reversed(definition.body):
        if isinstance(node, ast.FunctionDef):
            first = min(each.lineno for each in (node, *node.decorator_list))
            if node.name.startswith("_"):
                del lines[first - 2 : node.end_lineno]
            elif ast.get_docstring(node):
                del lines[node.body[0].end_lineno : node.end_lineno]
            elif ast.unparse(node.body[0]) != "...":
                lines[node.body[0].lineno - 1 : node.end_lineno] = ["        ..."]
    return "\n".join(["```python", *lines, "```"]).replace(":\n        ...", ": ...")


def hooks():
    yield "# Hooks and interfaces"
    yield f"The plugin API is at version {ptok.API_VERSION}. [Plugins](../plugins.md) explains it."
    yield f"The kinds of part: {', '.join(f'`{kind}`' for kind in KINDS)}."
    yield outline(Hooks)
    for name in INTERFACES.split():
        yield f"## {name}"
        yield outline(getattr(ptok, name))


def pages():
    head = "<!-- Written by docs/generate.py. -->"
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join(map(str.strip, [head, *page()])) + "\n"
        for page in (options, cli, hooks)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        ptok.write_text(path, text)
