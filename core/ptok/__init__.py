"""Teach vision-language models to reason with perception tokens.

This module is the whole public API. Names load on first use, so that listing plugins or printing
help imports neither torch nor transformers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ptok.errors import InputError
from ptok.registry import Registry, hookimpl, plugins

if TYPE_CHECKING:
    from ptok.answers import is_right, read_answer
    from ptok.attention import Attend, dense_attention
    from ptok.backbone import FILLED, Backbone, Block, Features
    from ptok.cache import Cache, digest, model_digest
    from ptok.console import run_command, show_results, track
    from ptok.devices import pick_device
    from ptok.errors import try_each
    from ptok.evaluation import evaluate
    from ptok.examples import Benchmark, CurriculumTask, Example, Span, TaskOptions
    from ptok.files import read_json, read_json_lines
    from ptok.grammar import Grammar
    from ptok.grid_vq import GridVQ, GridVQOptions
    from ptok.options import ConfigPath, ModelName, Options, Part, create
    from ptok.outputs import compare, score
    from ptok.pictures import Frame, Picture, image_files
    from ptok.plan import check
    from ptok.records import Lazy, Record, Source, SourceOptions, Specialist
    from ptok.representation import Representation
    from ptok.run import Answer, Run, load
    from ptok.schedules import Schedule
    from ptok.spans import decode, encode, fit
    from ptok.tokens import Decoder, PerceptionToken, Tokenizer, TokenOptions
    from ptok.training import train

_EXPORTS = {
    "answers": "is_right read_answer",
    "attention": "Attend dense_attention",
    "backbone": "FILLED Backbone Block Features",
    "cache": "Cache digest model_digest",
    "console": "run_command show_results track",
    "devices": "pick_device",
    "errors": "InputError try_each",
    "evaluation": "evaluate",
    "examples": "Benchmark CurriculumTask Example Span TaskOptions",
    "files": "read_json read_json_lines",
    "grammar": "Grammar",
    "grid_vq": "GridVQ GridVQOptions",
    "options": "ConfigPath ModelName Options Part create",
    "outputs": "compare score",
    "pictures": "Frame Picture image_files",
    "plan": "check",
    "records": "Lazy Record Source SourceOptions Specialist",
    "registry": "Registry hookimpl plugins",
    "representation": "Representation",
    "run": "Answer Run load",
    "schedules": "Schedule",
    "spans": "decode encode fit",
    "tokens": "Decoder PerceptionToken Tokenizer TokenOptions",
    "training": "train",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ptok' has no attribute {name!r}")
        return getattr(import_module(f"ptok.{_HOMES[name]}"), name)
