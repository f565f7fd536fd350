"""The `ptok` command: a thin layer over the Python API."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ptok
from ptok.console import note, run_command, show_results, show_table
from ptok.registry import KINDS

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
ConfigFile = Annotated[Path, typer.Argument(help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=2.")
]
RunOrModel = Annotated[str, typer.Argument(help="A run folder, or a base model.")]


def plugins(as_json: Json = False) -> None:
    """List what is installed, and which distribution gives it."""
    columns = ("kind", "name", "distribution", "summary")

    def work() -> dict[str, Any]:
        entries = [entry for kind in KINDS for entry in ptok.plugins().of_kind(kind)]
        parts = [{column: getattr(entry, column) for column in columns} for entry in entries]
        return {"parts": parts, "broken": ptok.plugins().broken}

    def show(found: dict[str, Any]) -> None:
        show_table(columns, (list(part.values()) for part in found["parts"]))
        show_table(("broken plugin", "error"), found["broken"].items())

    run_command(work, show, as_json)


def init(recipe: Annotated[str | None, typer.Argument()] = None) -> None:
    """Print a commented config. Without a name, list the recipes."""
    if recipe is None:
        show_table(
            ("recipe", "summary"), ((e.name, e.summary) for e in ptok.plugins().of_kind("recipe"))
        )
    else:
        run_command(
            lambda: ptok.plugins().find("recipe", recipe).load().read_text(encoding="utf-8"),
            lambda text: print(text, end=""),
        )


def _show_plan(plan: dict[str, Any]) -> None:
    print("{model} ({backbone}): {steps} steps, {epochs:.3g} epochs\n".format(**plan))
    show_table(
        ("token", "type", "new rows", "tokenizer"),
        (
            (t["name"], t["type"], t["rows"], "to fit" if t["to_fit"] else "ready")
            for t in plan["tokens"]
        ),
    )
    show_table(("data", "training images", "held out"), (list(d.values()) for d in plan["data"]))
    show_table(
        ("task", "mode", "examples", "mean tokens", "longest", "examples in each tenth of the run"),
        ([*list(pool.values())[:-1], " ".join(map(str, pool["mix"]))] for pool in plan["examples"]),
    )
    if plan["estimated"]:
        print("Specialists have not run yet, so the numbers of examples are estimates.")


def check(config: ConfigFile, overrides: Overrides = None, as_json: Json = False) -> None:
    """Validate a config and its data, and show the plan, without loading weights."""
    run_command(lambda: ptok.check(config, overrides or ()), _show_plan, as_json)


def train(
    config: ConfigFile,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; runs/NAME by default.")] = None,
    as_json: Json = False,
) -> None:
    """Prepare, fit tokenizers, train, evaluate and report. Resumes by itself."""
    run_command(lambda: ptok.train(config, overrides or (), out).results, show_results, as_json)


def ask(
    run: RunOrModel,
    images: Annotated[list[Path], typer.Argument(help="The pictures to ask about.")],
    question: Annotated[str, typer.Option("--question", "-q")],
    mode: Annotated[str, typer.Option(help="cot thinks first; direct only answers.")] = "cot",
    think: Annotated[str | None, typer.Option(help="Open with this token type's span.")] = None,
    temperature: Annotated[float, typer.Option(help="0 is greedy.")] = 0,
    seed: int = 0,
    max_tokens: int | None = None,
    out: Annotated[Path, typer.Option(help="Where the pictures are saved.")] = Path("thoughts"),
    as_json: Json = False,
) -> None:
    """Answer a question, and save the decoded thoughts as pictures."""

    def work() -> dict[str, Any]:
        reply = ptok.load(run).ask(
            images,
            question,
            mode=mode,
            think=think,
            temperature=temperature,
            seed=seed,
            max_tokens=max_tokens,
        )
        pictures = [str(path) for path in reply.save(out)]
        return {"answer": reply.answer, "text": reply.text, "pictures": pictures, "cut": reply.cut}

    def show(reply: dict[str, Any]) -> None:
        if reply["cut"]:
            note("The reply was cut at the length limit; --max-tokens raises it.")
        print(reply["text"], f"\nAnswer: {reply['answer'] or '(none)'}", sep="\n")
        for path in reply["pictures"]:
            print(f"Picture: {path}")

    run_command(work, show, as_json)


def evaluate(
    run: RunOrModel,
    benchmark: Annotated[
        str | None, typer.Argument(help="A name or a path; held-out data by default.")
    ] = None,
    limit: Annotated[int | None, typer.Option(help="Questions in all.")] = None,
    out: Annotated[Path | None, typer.Option(help="For predictions and the report.")] = None,
    as_json: Json = False,
) -> None:
    """Generate and score, beside the untrained model and chance."""
    run_command(lambda: ptok.evaluate(run, benchmark, limit=limit, out=out), show_results, as_json)


def application() -> typer.Typer:
    app = typer.Typer(
        help="Teach vision-language models to reason with perception tokens.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    own: dict[str, Any] = {
        "plugins": plugins,
        "init": init,
        "check": check,
        "train": train,
        "ask": ask,
        "eval": evaluate,
    }
    for name, command in own.items():
        app.command(name)(command)
    for name in dict.fromkeys(entry.name for entry in ptok.plugins().of_kind("command")):
        try:
            entry = ptok.plugins().find("command", name)
            if name in own:
                raise ptok.InputError(f"The command '{name}' of {entry.owner} is ptok's own.")
            app.command(name)(entry.load())
        except ptok.InputError as error:
            note(str(error))
    return app


def main() -> None:
    application()(prog_name="ptok")
