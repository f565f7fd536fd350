"""The `ptok` command: a thin layer over the Python API."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import ptok
from ptok.console import note, run_command, show_results, show_table
from ptok.files import read_bytes
from ptok.registry import KINDS

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
ConfigFile = Annotated[Path, typer.Argument(help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=2.")
]
RunOrModel = Annotated[str, typer.Argument(help="A run folder, an export or a base model.")]
Weights = Annotated[str, typer.Option(help="live, ema, or best by validation loss.")]
Constrained = Annotated[
    bool | None,
    typer.Option(
        "--constrained/--unconstrained",
        help="Hold spans to their grammar; as in the config by default.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the config for this use. Repeatable."),
]
TokenOrFolder = Annotated[str, typer.Argument(help="A token type, or a saved tokenizer's folder.")]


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
    columns = ("data", "training images", "held out", "left out for a benchmark")
    show_table(columns, (source.values() for source in plan["data"]))
    show_table(
        ("task", "mode", "examples", "mean tokens", "longest", "examples in each stage"),
        ([*list(pool.values())[:-1], " ".join(map(str, pool["mix"]))] for pool in plan["examples"]),
    )
    devices = (
        "one device"
        if plan["devices"] == 1
        else "each of {devices} devices ({parallel})".format(**plan)
    )
    parts = "weights {weights:.1f}, training state {training:.1f}, activations {activations:.1f}"
    memory = plan["memory_gb"]
    print(f"Memory on {devices}: about {memory['total']:.1f} GB ({parts.format(**memory)}).")
    if plan["estimated"]:
        print("Teacher models have not run, so the numbers of examples are estimates.")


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
    task: Annotated[
        str | None, typer.Option(help="Ask as this task does; the first by default.")
    ] = None,
    think: Annotated[str | None, typer.Option(help="Open with this token type's span.")] = None,
    temperature: Annotated[float, typer.Option(help="0 is greedy.")] = 0,
    seed: int = 0,
    max_tokens: int | None = None,
    constrained: Constrained = None,
    weights: Weights = "live",
    settings: Settings = None,
    out: Annotated[Path, typer.Option(help="Where the pictures are saved.")] = Path("thoughts"),
    as_json: Json = False,
) -> None:
    """Answer a question, and save the decoded thoughts as pictures."""

    def work() -> dict[str, Any]:
        reply = ptok.load(run, weights, settings or ()).ask(
            images,
            question,
            mode=mode,
            task=task,
            think=think,
            temperature=temperature,
            seed=seed,
            max_tokens=max_tokens,
            constrained=constrained,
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
    ablate: Annotated[
        list[str] | None,
        typer.Option(help="Replace the spans: none, random, swapped, oracle or all. Repeatable."),
    ] = None,
    subset: Annotated[str | None, typer.Option(help="Of the benchmark: depth or counting.")] = None,
    choices: Annotated[
        bool, typer.Option("--choices", help="Show the benchmark's options.")
    ] = False,
    specialist: Annotated[
        list[str] | None,
        typer.Option(help="Label the benchmark's images: a type, or a YAML section. Repeatable."),
    ] = None,
    tool: Annotated[
        bool, typer.Option("--tool", help="Also ask with the specialist's output handed over.")
    ] = False,
    constrained: Constrained = None,
    keep_seen: Annotated[
        bool, typer.Option("--keep-seen", help="Keep questions whose images were trained on.")
    ] = False,
    weights: Weights = "live",
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="For predictions and the report.")] = None,
    as_json: Json = False,
) -> None:
    """Generate and score, beside the untrained model and chance."""
    run_command(
        lambda: ptok.evaluate(
            run,
            benchmark,
            limit=limit,
            ablate=ablate or (),
            subset=subset,
            choices=choices,
            specialists=specialist or (),
            tool=tool,
            constrained=constrained,
            keep_seen=keep_seen,
            weights=weights,
            overrides=settings or (),
            out=out,
        ),
        show_results,
        as_json,
    )


def score(
    file: Annotated[Path, typer.Argument(help="JSON Lines of output, answer and choices.")],
    as_json: Json = False,
) -> None:
    """Score saved outputs, from this program or any other."""
    run_command(lambda: ptok.score(file), show_results, as_json)


def compare(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, or folders that eval wrote.")],
    as_json: Json = False,
) -> None:
    """Put runs and their arms side by side, with paired intervals against the first."""
    names = ("task", "run", "arm", "mode", "n")

    def show(found: dict[str, Any]) -> None:
        rows = (
            (
                *(row[name] for name in names),
                f"{row['accuracy']:.1%}",
                "baseline"
                if row["baseline"]
                else "{:+.1%} ({:+.1%} to {:+.1%})".format(row["difference"], *row["interval"]),
            )
            for row in found["rows"]
        )
        show_table((*names, "accuracy", "difference (95% interval)"), rows)

    run_command(lambda: ptok.compare(runs), show, as_json)


def fit(
    config: ConfigFile,
    token: Annotated[str, typer.Argument(help="A name in the config's tokens.")],
    out: Annotated[Path, typer.Option(help="The tokenizer's folder.")],
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Fit one tokenizer alone."""
    run_command(lambda: ptok.fit(config, token, out, overrides or ()), _show_fields, as_json)


def encode(token: TokenOrFolder, files: list[Path], as_json: Json = False) -> None:
    """Print each file's span, one a line."""
    run_command(lambda: ptok.encode(token, files), _show_lines, as_json)


def decode(
    token: TokenOrFolder,
    file: Annotated[Path, typer.Argument(help="One span a line; - is stdin.", allow_dash=True)],
    out: Annotated[Path, typer.Option(help="Line N, from 0, becomes N.png and N.npy here.")],
    as_json: Json = False,
) -> None:
    """Turn spans back into pictures and values."""

    def work() -> list[str]:
        data = sys.stdin.buffer.read() if str(file) == "-" else read_bytes(file)
        lines = data.decode("utf-8-sig", "replace").splitlines()
        return [str(path) for path in ptok.decode(token, lines, out)]

    run_command(work, _show_lines, as_json)


def data(
    config: ConfigFile,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    overrides: Overrides = None,
    format: Annotated[str, typer.Option(help="llava, or ipt for IPT's parquet.")] = "llava",
    as_json: Json = False,
) -> None:
    """Write the examples as LLaVA JSON, with a page to browse them."""
    run_command(lambda: ptok.data(config, out, overrides or (), format), _show_fields, as_json)


def export(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    out: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")],
    weights: Weights = "live",
    precision: Annotated[
        str | None, typer.Option(help="bf16 or fp32; the run's by default.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a merged model that plain transformers loads."""
    run_command(lambda: ptok.export(run, out, weights, precision), _show_fields, as_json)


def _show_fields(found: dict[str, Any]) -> None:
    show_table(list(found), [found.values()])


def _show_lines(lines: list[str]) -> None:
    print(*lines, sep="\n")


def application() -> typer.Typer:
    app = typer.Typer(
        help="Teach vision-language models to reason with perception tokens.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    commands = (plugins, init, check, train, ask, score, compare, fit, encode, decode, data, export)
    own: dict[str, Any] = {command.__name__: command for command in commands} | {"eval": evaluate}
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
