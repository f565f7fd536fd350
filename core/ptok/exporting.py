"""`ptok export`: a merged model that its own library loads without this package."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import torch
import yaml

from ptok import hub
from ptok.adapter import merge_adapter
from ptok.backbone import Backbone
from ptok.devices import pick_device, pick_dtype
from ptok.errors import InputError, explained, fail
from ptok.exported import write_export
from ptok.files import atomic, require_empty, write_text
from ptok.model import Model
from ptok.run import Run, load


def _refusals(run: Run) -> list[str]:
    job = run.job
    found = [
        f"tokens.{name} ({token.entry.name}) cannot be exported: {token.why_no_export}."
        for name, token in job.tokens.items()
        if token.why_no_export
    ]
    if type(job.backbone).export is Backbone.export:
        found.append(f"The backbone '{job.backbone.entry.name}' has no export.")
    if job.config.reasoning.bottleneck != "none":
        found.append(
            "This run was trained with the information bottleneck. Plain transformers would let "
            "it see what it was taught not to see, so it cannot be exported. Use `ptok.load`."
        )
    return found


def _card(run: Run, weights: str) -> str:
    job, licence = run.job, hub.licence(run.job.config.model)
    base = Path(job.config.model).name if Path(job.config.model).is_dir() else job.config.model
    header = {"base_model": base, "pipeline_tag": "image-text-to-text", **licence}
    header |= {"library_name": job.backbone.library} if job.backbone.library else {}
    terms = licence.get("license_name") or licence.get("license")
    lines = [
        f"---\n{yaml.safe_dump(header)}---\n\n# {base} with perception tokens\n",
        f"Trained from `{base}` with `ptok`; these are the run's {weights} weights, merged. "
        "It is laid out as the base model is, and `ptok ask` takes it as it takes a run.\n",
        f"The base model's licence applies: {terms}."
        if terms
        else "The base model's licence applies. Its card names none, so check it before sharing.",
        "\n| Tokens | Type | New rows | Decode a span with |\n|---|---|---|---|",
        *(
            f"| {name} | `{token.entry.name}` | {len(token.new_tokens())} | "
            f"`ptok decode tokenizers/{name} FILE --out DIR` |"
            for name, token in job.tokens.items()
            if not token.continuous
        ),
        "\nIt was trained on these tasks: " + ", ".join(task.name for task in job.tasks) + ".",
    ]
    if job.backbone.library == "transformers":
        lines.append(
            "`AutoProcessor` and `AutoModelForImageTextToText` load it. `generate` alone may break "
            "a span's grammar, or fail to open one. For the replies that `ptok` gives, pass "
            "`logits_processor=[ptok.GrammarProcessor(FOLDER)]`."
        )
    return "\n".join(lines) + "\n"


def export(
    run: str | Path, out: str | Path, weights: str = "live", precision: str | None = None
) -> dict[str, Any]:
    """`precision` is `bf16` or `fp32`; the run's own by default."""
    if precision not in (None, "bf16", "fp32"):
        raise InputError(f"The precision is bf16 or fp32, not '{precision}'.")
    require_empty(Path(out))
    opened = load(run, weights)
    if opened.weights is None:
        raise InputError(f"{run} is a base model already.")
    fail(_refusals(opened))
    job, config = opened.job, opened.job.config
    dtype = pick_dtype(precision or config.precision)  # type: ignore[arg-type]
    with explained(), torch.no_grad(), atomic(Path(out)) as folder:
        # On the CPU, as a model may be larger than one card. 4-bit weights are made where they ran.
        device = pick_device() if config.train.method == "qlora" else torch.device("cpu")
        model = Model(job.backbone, job.tokens, config, device=device)
        model.restore(opened.weights)
        rows = [model.new_rows(side) for side in (model.inputs, model.outputs)]
        merge_adapter(job.backbone.language_model, dtype)
        for parameter in model.base.parameters():
            parameter.data = parameter.data.to(dtype)
        folder.mkdir()
        job.backbone.export(folder, list(model.vocabulary.ids), *rows)
        write_export(folder, job, opened.reply_limit)
        write_text(folder / "README.md", _card(opened, weights))
        for file in folder.rglob("*.safetensors"):  # which only their owner could read
            shutil.copymode(folder / "README.md", file)
    return {"export": str(out), "new_tokens": len(model.vocabulary.ids), "dtype": str(dtype)[6:]}
