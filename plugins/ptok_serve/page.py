"""The page. Questions and replies go only into text boxes, which render no markup."""

from __future__ import annotations

import html
import random
from functools import partial
from pathlib import Path

import gradio as gr

import ptok
from ptok_serve import marking
from ptok_serve.board import Board, shown_size
from ptok_serve.messages import told

THEME = gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"])
CSS = """
.picture img { cursor: crosshair; max-height: 60vh }
.hint { align-content: center }
#starters { gap: var(--spacing-md) }
#starters button { flex: none; width: auto; min-width: 0; max-width: 100%; font-weight: normal }
#reasoning textarea { font-family: var(--font-mono); font-size: var(--text-sm) }
"""

_STARTERS = {"prompt": "cot", "atomic_prompt": "atomic"}  # a task's option, and its mode


def build(run: ptok.Run, name: str) -> gr.Blocks:
    tasks: dict[str | None, ptok.CurriculumTask] = {task.name: task for task in run.job.tasks}
    modes = dict.fromkeys(["cot", "direct", *(m for task in tasks.values() for m in task.modes)])
    tokens = [("model's choice", ""), *((token, token) for token in run.job.tokens)]
    title = f"ptok: {Path(name).name or name}"

    def reply(
        board: Board, question: str, task: str | None, mode: str, think: str, temperature: float
    ) -> tuple[str, gr.Gallery, gr.Textbox]:
        with told():
            if not board.pictures:
                raise ptok.InputError("Add a picture first.")
            found = run.ask(
                board.marked(tasks.get(task)),
                question,
                mode=mode,
                task=task,
                think=think or None,
                temperature=temperature,
                seed=random.getrandbits(31),  # so that asking again samples again
            )
            return _shown(found)
        return "", gr.Gallery(visible=False), gr.Textbox("", label="Reasoning")

    with gr.Blocks(title=title, analytics_enabled=False) as page:
        gr.Markdown(f"<h2>{html.escape(title)}</h2>", latex_delimiters=[])
        task = gr.Dropdown(
            [each.name for each in tasks.values()], label="Task", visible=bool(tasks), render=False
        )
        with gr.Row():
            with gr.Column():
                board = marking.build(tasks, task)
            with gr.Column():
                question = gr.Textbox(label="Question", max_lines=8)
                with gr.Row(elem_id="starters"):
                    starters = {
                        gr.Button(text, size="sm"): (text, each.name, mode)
                        for each in tasks.values()
                        for option, mode in _STARTERS.items()
                        if (text := getattr(each.options, option, None)) and mode in each.modes
                    }
                with gr.Row():
                    task.render()
                    mode = gr.Dropdown(list(modes), label="Mode")
                    think = gr.Dropdown(tokens, label="Think with")
                temperature = gr.Slider(0, 2, value=0, step=0.05, label="Temperature")
                ask = gr.Button("Ask", variant="primary")
                answer = gr.Textbox(label="Answer", interactive=False, max_lines=3)
                thoughts = gr.Gallery(
                    label="Thoughts",
                    elem_id="thoughts",
                    visible=False,
                    columns=3,
                    format="png",
                    object_fit="contain",
                    buttons=["download", "fullscreen"],
                )
                reasoning = gr.Textbox(
                    label="Reasoning", elem_id="reasoning", interactive=False, max_lines=8
                )
        for button, values in starters.items():
            button.click(
                partial(tuple, values), None, [question, task, mode], show_progress="hidden"
            )
        gr.on(
            [ask.click, question.submit],
            reply,
            [board, question, task, mode, think, temperature],
            [answer, thoughts, reasoning],
        )
    return page


def _shown(found: ptok.Answer) -> tuple[str, gr.Gallery, gr.Textbox]:
    text = gr.Textbox(found.text, label="Reasoning" + " (cut at the length limit)" * found.cut)
    drawn = [
        (thought.picture.resize(shown_size(thought.picture.size)), thought.token)
        for thought in found.thoughts
        if thought.picture
    ]
    return found.answer or "(none)", gr.Gallery(drawn, visible=bool(drawn)), text
