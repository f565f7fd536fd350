"""What an export says about itself, so that `ptok` answers with it as with its run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptok.errors import InputError
from ptok.files import read_json, write_json
from ptok.origins import record
from ptok.tokens import SPEC_FILE

if TYPE_CHECKING:
    from ptok.job import Job
    from ptok.tasks import CurriculumTask

MANIFEST = "perception_tokens.json"
FORMAT = 1


def _wording(task: CurriculumTask) -> dict[str, Any]:
    """Without the paths and the other parts' sections, which only training needs. An export is
    made to be shared."""
    spec, fields = task.spec() | {"data": None}, type(task.options).model_fields
    for key, value in task.options:
        private = isinstance(value, Path) or (isinstance(value, dict) and "type" in value)
        if private and not fields[key].is_required():
            del spec[key]
    return spec


def write_export(folder: Path, job: Job, reply_limit: int) -> None:
    for name, token in job.tokens.items():
        token.save(folder / "tokenizers" / name)
    sections = {
        "backbone": job.backbone.spec(),
        "tasks": list(map(_wording, job.tasks)),
        "reasoning": job.config.reasoning.model_dump(),
        "eval": {"temperature": job.config.eval.temperature, "max_tokens": reply_limit},
    }
    sizes = {"base": job.backbone.table_size, "text_size": job.backbone.text_size}
    parts = record(part.entry for part in job.answering_parts())
    facts = {"tokens": list(job.tokens), "parts": parts, "config": sections}
    write_json(folder / MANIFEST, {"format": FORMAT, **sizes, **facts})


def read_export(folder: Path) -> dict[str, Any]:
    """Empty if the folder is no export. Its `config` has the tokens too."""
    if not (folder / MANIFEST).is_file():
        return {}
    facts = read_json(folder / MANIFEST)
    if facts["format"] != FORMAT:
        raise InputError(f"{folder} has format {facts['format']}. Upgrade perception-tokens.")
    saved = {name: folder.resolve() / "tokenizers" / name for name in facts["tokens"]}
    tokens = {name: read_json(path / SPEC_FILE) | {"saved": path} for name, path in saved.items()}
    return facts | {"config": facts.get("config", {}) | {"tokens": tokens}}
