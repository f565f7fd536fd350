"""Teach vision-language models to reason with perception tokens.

This module is the whole public API. Names load on first use, so that listing plugins or printing
help imports neither torch nor transformers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ptok.errors import InputError
from ptok.registry import API_VERSION, Registry, hookimpl, plugins

if TYPE_CHECKING:
    from ptok.answers import is_right, read_answer
    from ptok.attention import Attend, dense_attention
    from ptok.backbone import FILLED, Backbone, Block, Features, Turn, Vectors
    from ptok.benchmarks import Benchmark, BenchmarkOptions
    from ptok.cache import Cache, Lazy, digest, model_digest, seed_from
    from ptok.config_file import read_section
    from ptok.config_schema import schema
    from ptok.console import note, run_command, show_fields, show_results, show_table, track
    from ptok.continuous import (
        Condition,
        ContinuousOptions,
        ContinuousToken,
        Dropout,
        Read,
        VectorNetwork,
    )
    from ptok.describing import describe
    from ptok.devices import pick_device
    from ptok.dump import data
    from ptok.errors import Stopped, try_each
    from ptok.evaluation import evaluate
    from ptok.examples import Example, Span
    from ptok.exporting import export
    from ptok.files import (
        atomic,
        folded,
        read_json,
        read_json_lines,
        read_tensors,
        require_empty,
        write_json,
        write_tensors,
        write_text,
    )
    from ptok.grammar import Grammar
    from ptok.grammar_processor import GrammarProcessor
    from ptok.grid_network import GridNetwork
    from ptok.grid_vq import GridVQ, GridVQOptions
    from ptok.grids import Grid, GridToken, turn_vectors
    from ptok.hub import download
    from ptok.labels import label
    from ptok.options import (
        ConfigPath,
        ModelName,
        Options,
        Part,
        create,
        filled,
        holding,
        parse_row,
    )
    from ptok.outputs import compare, score
    from ptok.pictures import Frame, Picture, data_url, image_files, read_pictures
    from ptok.plan import check
    from ptok.plugin_files import use_plugin
    from ptok.prepacking import prepack
    from ptok.ranks import fill, in_shares, joined, on_main
    from ptok.records import Record, Source, SourceOptions, Specialist
    from ptok.representation import Representation
    from ptok.run import Answer, Run, load
    from ptok.schedules import Schedule
    from ptok.scores import groups
    from ptok.spans import decode, encode, fit
    from ptok.tasks import CurriculumTask, TaskOptions, in_turn
    from ptok.text import Text
    from ptok.tokens import Decoder, PerceptionToken, Tokenizer, TokenOptions
    from ptok.training import train

_EXPORTS = {
    "answers": "is_right read_answer",
    "attention": "Attend dense_attention",
    "backbone": "Backbone Block FILLED Features Turn Vectors",
    "benchmarks": "Benchmark BenchmarkOptions",
    "cache": "Cache Lazy digest model_digest seed_from",
    "config_file": "read_section",
    "config_schema": "schema",
    "console": "note run_command show_fields show_results show_table track",
    "continuous": "Condition ContinuousOptions ContinuousToken Dropout Read VectorNetwork",
    "describing": "describe",
    "devices": "pick_device",
    "dump": "data",
    "errors": "InputError Stopped try_each",
    "evaluation": "evaluate",
    "examples": "Example Span",
    "exporting": "export",
    "files": "atomic folded read_json read_json_lines read_tensors require_empty write_json "
    "write_tensors write_text",
    "grammar": "Grammar",
    "grammar_processor": "GrammarProcessor",
    "grid_network": "GridNetwork",
    "grid_vq": "GridVQ GridVQOptions",
    "grids": "Grid GridToken turn_vectors",
    "hub": "download",
    "labels": "label",
    "options": "ConfigPath ModelName Options Part create filled holding parse_row",
    "outputs": "compare score",
    "pictures": "Frame Picture data_url image_files read_pictures",
    "plan": "check",
    "plugin_files": "use_plugin",
    "prepacking": "prepack",
    "ranks": "fill in_shares joined on_main",
    "records": "Record Source SourceOptions Specialist",
    "registry": "API_VERSION Registry hookimpl plugins",
    "representation": "Representation",
    "run": "Answer Run load",
    "schedules": "Schedule",
    "scores": "groups",
    "spans": "decode encode fit",
    "tasks": "CurriculumTask TaskOptions in_turn",
    "text": "Text",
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
