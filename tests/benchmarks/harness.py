"""What the benchmarks share: timed processes, models at real sizes, and the hardware's limit."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

CUDA = torch.cuda.is_available()
HERE = Path(__file__).parent
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def _sizes(width, inner, layers, heads, **more):
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    return dict(zip(names, (width, inner, layers, heads), strict=True)) | more


_QWEN_TOWER = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16}
_QWEN_TOWER |= {"patch_size": 14, "out_hidden_size": 2048, "window_size": 112}
_QWEN_ROPE = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
# Each family's language model, its tower, and its other settings.
REAL = {
    "smolvlm": (
        _sizes(576, 1536, 30, 9, num_key_value_heads=3, vocab_size=49280, head_dim=64),
        _sizes(768, 3072, 12, 12, image_size=512, patch_size=16),
        {"scale_factor": 4},
    ),
    "qwen2.5-vl": (
        _sizes(2048, 11008, 36, 16, num_key_value_heads=2, vocab_size=151936, head_dim=128)
        | {"rope_parameters": _QWEN_ROPE, "layer_types": ["full_attention"] * 36},
        _QWEN_TOWER | {"fullatt_block_indexes": [7, 15, 23, 31]},
        {},
    ),
    "llava": (
        _sizes(4096, 11008, 32, 32, num_key_value_heads=32, vocab_size=32064, head_dim=128),
        _sizes(1024, 4096, 24, 16, image_size=336, patch_size=14),
        {},
    ),
}


def random_model(folder, family, real=True, device="cuda"):
    """Random weights need no network, and are as fast as any. The tokenizer stays the tiny one."""
    import transformers

    from ptok_vlms.tiny import save_tiny_model

    save_tiny_model(folder, family, max_position_embeddings=4096)
    if real:
        config = transformers.AutoConfig.from_pretrained(folder)
        parts = (config.text_config, config.vision_config, config)
        for part, sizes in zip(parts, REAL[family], strict=True):
            part.update(sizes | {"initializer_range": 0.02})
        if family == "qwen2.5-vl":
            processor = transformers.AutoProcessor.from_pretrained(folder)
            processor.image_processor.patch_size = 14
            processor.image_processor.size["longest_edge"] = 1024 * 28**2
            processor.save_pretrained(folder)
        with torch.device(device):
            model = transformers.AutoModelForImageTextToText.from_config(config, dtype="bfloat16")
        if device == "meta":
            return model
        (folder / "model.safetensors").unlink()
        model.save_pretrained(folder)
        del model
        torch.cuda.empty_cache()
    return str(folder)


@dataclass
class Finished:
    seconds: float
    memory_gb: float  # the host's
    result: dict


def process(*arguments, until=None):
    """Run Python in a process of its own. Its last line of output is its result, in JSON.
    With `until`, it is timed and stopped when it writes those words to stderr."""
    started = time.perf_counter()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE if until else None}
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **streams) as child:
        if until:
            assert any(until in line for line in child.stderr), f"{arguments} failed"
            child.kill()
            return Finished(time.perf_counter() - started, 0, {})
        last = ["", *child.stdout.read().splitlines()][-1]
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"{arguments} failed"
    result = json.loads(last) if last.startswith('{"') else {}
    return Finished(time.perf_counter() - started, usage.ru_maxrss / 1e6, result)


def now():
    if CUDA:
        torch.cuda.synchronize()
    return time.perf_counter()


def card_memory():
    return {"memory_gb": torch.cuda.max_memory_allocated() / 1e9} if CUDA else {}


def matrix_rate(dtype):
    """Operations a second, in the best of a few large products."""
    side = 8192 if CUDA else 2048
    x, seconds = torch.randn(side, side, dtype=dtype, device="cuda" if CUDA else "cpu"), []
    for _ in range(12):
        started = now()
        x @ x
        seconds.append(now() - started)
    return 2 * side**3 / min(seconds)
