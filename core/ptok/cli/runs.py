"""The commands that plan, train, use and export runs."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ptok
from ptok.cli.shared import (
    ConfigFile,
    Constrained,
    Json,
    Overrides,
    RunOrModel,
    Settings,
    Weights,
)
from ptok.console import note, run_command, show_fields, show_results, show_table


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
    run_command(lambda: ptok.export(run, out, weights, precision), show_fields, as_json)
