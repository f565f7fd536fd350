"""The left of the page: the drop zone, and the pictures to click on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gradio as gr

import ptok
from ptok_serve.board import Board
from ptok_serve.messages import told

# Edits take turns, so that quick clicks are all kept, in their order.
_EDIT: dict[str, Any] = {
    "concurrency_id": "board",
    "trigger_mode": "multiple",
    "show_progress": "hidden",
}


def build(tasks: Mapping[str | None, ptok.CurriculumTask], task: gr.Dropdown) -> gr.State:
    """Gives the state that holds the `Board`."""
    board = gr.State(Board())
    files = gr.File(label="Pictures", file_count="multiple", allow_reordering=True)
    keys = gr.State(())  # changes with the pictures, and not with their markers
    files.change(_load, [board, files], [board, keys, files], **_EDIT)

    @gr.render([board, task], [keys.change], concurrency_id="board", show_progress="hidden")
    def show(first: Board, name: str | None) -> None:
        if not first.pictures:
            return
        images = [
            gr.Image(
                image,
                label=f"Picture {number}",
                show_label=len(first.pictures) > 1,
                elem_classes="picture",
                format="png",
                interactive=False,
                buttons=[],
            )
            for number, image in enumerate(first.shown(tasks.get(name)), 1)
        ]
        with gr.Row(equal_height=True):
            gr.Markdown("Click a picture to place a marker.", elem_classes="hint")
            undo, clear = gr.Button("Undo", size="md"), gr.Button("Clear markers", size="md")

        def drawn(new: Board, name: str | None) -> list[Any]:
            if new.pictures == first.pictures:  # or else these images are about to be replaced
                with told():
                    return [new, *new.shown(tasks.get(name))]
            return [gr.skip()] * (1 + len(images))

        def clicking(picture: ptok.Picture) -> Callable[..., list[Any]]:
            def click(old: Board, name: str | None, where: gr.SelectData) -> list[Any]:
                return drawn(old.clicked(picture, *where.index), name)

            return click

        wiring = {"inputs": [board, task], "outputs": [board, *images], **_EDIT}
        for picture, image in zip(first.pictures, images, strict=True):
            image.select(clicking(picture), **wiring)
        undo.click(lambda old, name: drawn(old.undone(), name), **wiring)
        clear.click(lambda old, name: drawn(old.cleared(), name), **wiring)
        task.change(drawn, **wiring)

    return board


def _load(board: Board, files: list[str] | None) -> tuple[Board, tuple[str, ...], Any]:
    """A file that is no picture is named, and taken off the list."""
    good = {}
    for file in files or ():
        with told():
            good[file] = ptok.Picture.of(Path(file).read_bytes(), Path(file).name)
    left = gr.skip() if list(good) == (files or []) else list(good) or None
    pictures = list(good.values())
    return board.holding(pictures), tuple(picture.key for picture in pictures), left
