"""How the page tells of bad input."""

from __future__ import annotations

import html
from collections.abc import Iterator
from contextlib import contextmanager

import gradio as gr

import ptok


@contextmanager
def told() -> Iterator[None]:
    """Bad input ends the block, and shows as a message."""
    try:
        yield
    except ptok.InputError as error:  # gradio renders the message as HTML
        gr.Warning(html.escape(str(error)))
