"""The `ptok` command: a thin layer over the Python API."""

import gc
import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import ptok
from ptok.cli import parts, runs
from ptok.console import note, run_command
from ptok.errors import try_each

_Command = Callable[..., Any]
_PluginFiles = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="Use a plugin that is one file. Repeatable."),
]

_OWN: dict[str, _Command] = {
    "plugins": parts.plugins,
    "init": parts.init,
    "schema": parts.schema,
    "check": runs.check,
    "train": runs.train,
    "ask": runs.ask,
    "eval": runs.evaluate,
    "score": runs.score,
    "compare": runs.compare,
    "export": runs.export,
    "fit": parts.fit,
    "encode": parts.encode,
    "decode": parts.decode,
    "data": parts.data,
}


def _with_plugin_files(command: _Command) -> _Command:
    """The command with the option `--plugin`, which plugins' own commands so get too."""

    @wraps(command)
    def run(plugin_files: list[Path] | None = None, **arguments: Any) -> Any:
        run_command(lambda: try_each(ptok.use_plugin, plugin_files or ()), lambda _: None)
        return command(**arguments)

    own, name = inspect.signature(command, eval_str=True), "plugin_files"
    option = inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_PluginFiles
    )
    vars(run)["__signature__"] = own.replace(parameters=[*own.parameters.values(), option])
    run.__annotations__ = {**command.__annotations__, name: _PluginFiles}
    return run


def application() -> typer.Typer:
    app = typer.Typer(
        help="Teach vision-language models to reason with perception tokens.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name, command in _OWN.items():
        app.command(name)(_with_plugin_files(command))
    for name in dict.fromkeys(entry.name for entry in ptok.plugins().of_kind("command")):
        try:
            entry = ptok.plugins().find("command", name)
            if name in _OWN:
                raise ptok.InputError(f"The command '{name}' of {entry.owner} is ptok's own.")
            app.command(name)(_with_plugin_files(entry.load()))
        except ptok.InputError as error:
            note(str(error))
    return app


def main() -> None:
    # Importing torch and transformers would set off a second's worth of full collections.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    application()(prog_name="ptok")
