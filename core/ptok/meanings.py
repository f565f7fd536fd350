"""What options mean, as the source of their classes says it."""

from __future__ import annotations

import ast
import inspect
import io
import textwrap
import tokenize
from functools import cache
from itertools import zip_longest


def _docstring(node: ast.stmt | None) -> str:
    value = node.value if isinstance(node, ast.Expr) else None
    return value.value if isinstance(value, ast.Constant) and isinstance(value.value, str) else ""


@cache
def _written(cls: type) -> dict[str, str]:
    try:
        source = textwrap.dedent(inspect.getsource(cls))
    except (OSError, TypeError):  # it was made at run time, or in a notebook
        return {}
    beside: dict[int, str] = {}  # by line
    alone: dict[int, str] = {}
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT and not token.string.startswith(("# type:", "# noqa")):
            comments = alone if token.line.lstrip().startswith("#") else beside
            comments[token.start[0]] = token.string[1:]
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for node, after in zip_longest(definition.body, definition.body[1:]):
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            first = node.lineno
            while first - 1 in alone:
                first -= 1
            lines = range(first, (node.end_lineno or node.lineno) + 1)
            comment = "".join(beside.get(n, "") for n in lines) or "".join(
                alone.get(n, "") for n in lines
            )
            if text := " ".join((_docstring(after) or comment).split()):
                found[node.target.id] = text
    return found


def meanings(cls: type) -> dict[str, str]:
    """For each field: the docstring below it, the comment beside it or the comment above it. One
    that has none keeps its base class's."""
    own = [each for each in reversed(cls.__mro__) if getattr(each, "__pydantic_fields__", None)]
    return {name: text for each in own for name, text in _written(each).items()}
