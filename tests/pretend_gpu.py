"""A stand-in for a GPU, so that a machine without one takes the CUDA branches.

The arithmetic stays on the CPU. A tensor that was sent to `cuda` is marked, says that it is there,
and is refused where a real one would be: beside a tensor of the host, or by numpy.
"""

import sys
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
import torch
import transformers
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from ptok import layers, stepping

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")

_FOLLOWS = {"__getitem__", "__setitem__", "index_put_", "index_put"}  # the host's indexes will do
_CROSSES = {"copy_", "_foreach_copy_", "view_as", "expand_as", "reshape_as", "__set__"}
_CROSSES |= {"_has_compatible_shallow_copy_type"}
_WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero"}
_HALVED = {"linear", "matmul", "__matmul__", "addmm", "bmm", "mm", "einsum", "conv2d", "conv3d"}
_HALVED |= {"conv_transpose2d", "scaled_dot_product_attention"}
_WIDENED = {"exp", "log", "pow", "__pow__", "square", "rsqrt", "softmax", "log_softmax", "sum"}
_WIDENED |= {
    "cumsum",
    "logsumexp",
    "norm",
    "linalg_vector_norm",
    "layer_norm",
    "group_norm",
    "cdist",
}


def _is_there(tensor):
    return not tensor.is_meta and getattr(tensor.untyped_storage(), "on_gpu", False)


def _is_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _tensors(*values):
    found = []
    for each in values:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, tuple | list):
            found += _tensors(*each)
    return found


def _mark(*values):
    for tensor in _tensors(*values):
        tensor.untyped_storage().on_gpu = True


def _autocast(name, *values):
    """By CUDA's lists, which differ from the CPU's: `index_copy`, for one, promotes nothing."""
    dtype = torch.bfloat16 if name in _HALVED else torch.float32 if name in _WIDENED else None

    def cast(each):
        if isinstance(each, Tensor) and each.dtype in (torch.float32, torch.bfloat16):
            _mark(each := each.to(dtype))
        return each

    return tree_map(cast, values) if dtype else values


class PretendGpu(TorchFunctionMode):
    waits = uploads = 0  # how often the host has read values back, and sent some
    _strict = True  # but in a backward pass, whose gradients come unmarked

    def capture(self, work):
        """Nothing in a graph may wait for the card, or copy from the host."""
        before = self.waits, self.uploads
        work()
        assert (self.waits, self.uploads) == before, "a graph cannot record this"
        return work

    def _moved(self, func, tensor, args, kwargs):
        wanted = [*args, *kwargs.values()]
        there = func is not Tensor.cpu and _is_there(tensor)
        for each in wanted:
            if isinstance(each, Tensor):
                there = _is_there(each)
            elif isinstance(each, str | torch.device):
                there = _is_gpu(each)
        out = func(tensor, *self._here(args), **self._here(kwargs))
        if there != _is_there(tensor) and not out.is_meta:
            self.waits, self.uploads = self.waits + (not there), self.uploads + there
            out = out.clone()
        if there:
            _mark(out)
        return out

    @staticmethod
    def _here(values):
        return tree_map(lambda each: CPU if _is_gpu(each) else each, values)

    def _check(self, name, args, kwargs):
        tensors = _tensors(args, *kwargs.values())
        if name in _FOLLOWS:
            indexes = _tensors(args[1])
            self.waits += any(i.dtype == torch.bool and _is_there(i) for i in indexes)
            tensors = [args[0], *filter(_is_there, indexes)]
            if name != "__getitem__" and indexes:  # a slice is copied into, from anywhere
                tensors += _tensors(args[2:])
        places = {_is_there(each) for each in tensors if each.ndim or _is_there(each)}
        if len(places) > 1 and name not in _CROSSES:
            raise RuntimeError(f"{name} got tensors on both cuda:0 and cpu")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if func in (Tensor.to, Tensor.cpu, Tensor.type_as):
            return self._moved(func, args[0], args[1:], kwargs)
        if func is Tensor.backward:  # within this mode, for the layers that are computed again
            self._strict, run = False, torch.autograd.graph._engine_run_backward
            with self:
                run(args[:1], (torch.ones(()),), False, False, (), True, accumulate_grad=True)
            self._strict = True
            return None
        there = any(map(_is_there, _tensors(args, *kwargs.values())))
        if there and name == "__get__":
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if func.__self__.__name__ in answers:
                return answers[func.__self__.__name__]
        if there and name in ("numpy", "__array__"):
            raise TypeError("a tensor on cuda:0 cannot become an array")
        if there and self._strict:
            self._check(name, args, kwargs)
        self.waits += there and name in _WAITS
        if kwargs.get("device") is not None:
            there = _is_gpu(kwargs["device"])
            assert not (there and kwargs.get("generator")), "the generator is the host's"
            self.uploads += there and name in ("tensor", "as_tensor")
            kwargs = kwargs | {"device": self._here(kwargs["device"])}
        elif name in _CROSSES:
            there = False
        if there and torch.is_autocast_enabled("cuda"):
            args, kwargs = _autocast(name, args, kwargs)
        out = func(*args, **kwargs)
        if there:
            _mark(out)
        return out


@contextmanager
def pretend_gpu():
    """Only ptok and autocast are told of the card: libraries would reach for its driver."""

    def is_available():
        return (
            sys._getframe(1)
            .f_globals["__name__"]
            .startswith(("ptok", "torch.cuda.amp", "torch.amp"))
        )

    def loaded(*args, device_map="cpu", **kwargs):
        return load(*args, **kwargs).to(device_map)  # its loader's threads are not in this mode

    answers = {
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "is_bf16_supported": True,
        "get_device_capability": (9, 0),
        "max_memory_allocated": 0,
    }
    load = transformers.AutoModelForImageTextToText.from_pretrained
    with pytest.MonkeyPatch.context() as patch, PretendGpu() as mode:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
        patch.setattr(torch.cuda, "is_available", is_available)
        patch.setattr(transformers.AutoModelForImageTextToText, "from_pretrained", loaded)
        patch.setattr(Tensor, "pin_memory", lambda tensor: tensor)
        patch.setattr(layers, "checkpoint", partial(layers.checkpoint, determinism_check="none"))
        patch.setattr(torch.cuda, "device", lambda device: nullcontext())
        patch.delenv("USE_HUB_KERNELS", raising=False)
        patch.setattr(stepping, "capture", mode.capture)
        yield mode
