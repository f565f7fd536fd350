"""The GPU's paths give the plain path's results. Without a GPU, each is rehearsed on the CPU."""

import random
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import ptok
from ptok import flex, stepping
from ptok.decoding import Engine, Request
from ptok.model import Model
from ptok.packing import pack
from ptok.trainer import Trainer
from ptok_vlms.tiny import save_tiny_model
from support import prepare, rooms_config

CUDA = torch.cuda.is_available()
pytestmark = pytest.mark.skipif("config.option.pretend_gpu", reason="tracers see through it")


def replies_both_ways(name, monkeypatch, capsys, temperature=0):
    _, model, layout, examples = prepare(rooms_config(name))
    openings = [None, "boxes", "depth", "depth"]
    requests = [
        Request(layout.prompt(e), 9 + 3 * i, temperature, i, openings[i % 4])
        for i, e in enumerate(examples[::3][:7])
    ]
    monkeypatch.setattr(stepping, "uses_graphs", lambda model: False)
    wanted = list(Engine(model).generate(requests, batch_size=1))
    assert list(Engine(model).generate(requests, batch_size=4)) == wanted

    # As a graph does, a trace keeps the Python values that it saw, and refuses to read a tensor's.
    captured, capture = [], stepping.capture if CUDA else lambda work: make_fx(lambda: work())()
    monkeypatch.setattr(stepping, "capture", lambda work: captured.append(1) or capture(work))
    monkeypatch.setattr(stepping, "uses_graphs", lambda model: True)
    engine = Engine(model)
    assert list(engine.generate(requests, batch_size=4)) == wanted
    assert "stays eager" not in capsys.readouterr().err
    return model, engine, requests, captured


def test_graphs_and_refilled_slots_give_each_reply_as_it_is_alone(family, monkeypatch, capsys):
    assert replies_both_ways(family, monkeypatch, capsys, temperature=1.2)[-1]


def test_a_kept_graph_follows_the_weights_and_the_adapters_switch(bagel, monkeypatch, capsys):
    model, engine, requests, captured = replies_both_ways(bagel, monkeypatch, capsys)
    before, count = list(engine.generate(requests, 4)), len(captured)
    for name, parameter in model.weights().items():
        parameter.data.mul_(9 if "lora_B" in name else 1)
    after = list(engine.generate(requests, 4))
    assert len(captured) == count
    with model.without_adapter():
        off = list(engine.generate(requests, 4))
    monkeypatch.setattr(stepping, "uses_graphs", lambda model: False)
    assert before != after == list(Engine(model).generate(requests))
    with model.without_adapter():
        assert after != off == list(Engine(model).generate(requests))


def test_a_graph_that_is_wrong_is_not_used(tiny, monkeypatch, capsys):
    _, model, layout, examples = prepare(rooms_config(tiny))
    requests = [Request(layout.prompt(examples[0]), 12, opening="depth")]
    wanted = list(Engine(model).generate(requests))
    monkeypatch.setattr(stepping, "uses_graphs", lambda model: True)
    monkeypatch.setattr(stepping, "capture", lambda work: lambda: -work())
    assert list(Engine(model).generate(requests)) == wanted
    assert "stays eager" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(8))
def test_the_block_mask_is_the_rows_mask(seed):
    rng, sequences = random.Random(seed), []
    for _ in range(6):
        picture = ptok.Picture(rng.choice("ab"), (1, 1), None)
        blocks = [ptok.Block((ptok.FILLED,) * 300, picture=picture)]
        for rule in rng.choices([{}, {"full": True}, {"full": True, "hidden": True}], k=3):
            blocks.append(ptok.Block((rng.randrange(9),) * rng.randint(1, 300), **rule))
        sequences.append(blocks)
    row = pack(sequences, partial(ptok.Backbone.positions, None))
    row = row.padded(-(-len(row.ids) // 128) * 128)
    mask, at = flex.block_mask(row.first, row.last), torch.arange(len(row.ids))

    def spread(counts, indexes):
        blocks = torch.zeros(indexes.shape[2:], dtype=torch.bool)
        for number, count in enumerate(counts[0, 0]):
            blocks[number, indexes[0, 0, number, :count]] = True
        return blocks.repeat_interleave(128, 0).repeat_interleave(128, 1)

    whole = spread(mask.full_kv_num_blocks, mask.full_kv_indices)
    partly = spread(mask.kv_num_blocks, mask.kv_indices)
    wanted = (row.first <= at[:, None]) & (at[:, None] <= row.last)
    assert torch.equal(whole | (partly & mask.mask_mod(0, 0, at[:, None], at)), wanted)
    assert whole.any() and not (whole & partly).any() and (whole | partly).float().mean() < 0.5


def gradients(name, **train):
    config = rooms_config(name, precision=train.pop("precision", "fp32"))
    config["train"] |= {"row_tokens": 512, **train}
    job, model, layout, examples = prepare(config)
    trainer = Trainer(model.train(), job.config.train)
    losses = [
        trainer.accumulate([layout.sequence(e) for e in examples[start : start + 12]])[0]["loss"]
        for start in (0, 12, 24)
    ]
    return losses, torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


@pytest.mark.parametrize("checkpointing", [False, True])
def test_compiled_layers_share_a_few_shapes_and_change_nothing(
    tmp_path, monkeypatch, checkpointing
):
    tiny = save_tiny_model(tmp_path, num_hidden_layers=6)
    wanted = gradients(tiny, compile=False)
    torch._dynamo.reset()
    counter = CompileCounterWithBackend("inductor" if CUDA else "aot_eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
    found = gradients(tiny, compile=True, gradient_checkpointing=checkpointing)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)
    assert 1 <= counter.frame_count < 6


@pytest.mark.skipif(CUDA, reason="the test above has the real kernels")
def test_flex_attention_inside_compiled_layers_gives_the_plain_gradients(family, monkeypatch):
    """Through its reference arithmetic, which has a backward pass on a CPU too."""
    wanted = gradients(family, compile=False)
    torch._dynamo.reset()
    counter = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    monkeypatch.setattr(flex, "_compiled", torch.compile(flex.flex_attention, dynamic=False))
    monkeypatch.setattr(Model, "flex", property(lambda _: True, lambda *_: None), raising=False)
    torch.testing.assert_close(gradients(family, compile=True), wanted, atol=1e-4, rtol=1e-3)
    assert 1 <= counter.frame_count <= 4 and "flex_attention" in counter.graphs[0].code
    assert flex.works(torch.device("cpu"), torch.bfloat16)


def test_layers_that_do_not_compile_stay_eager(tiny, monkeypatch, capsys):
    def broken(*arguments):
        raise RuntimeError("no compiler")

    torch._dynamo.reset()
    wanted = gradients(tiny, compile=False)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=broken))
    torch.testing.assert_close(gradients(tiny, compile=True), wanted, atol=1e-4, rtol=1e-3)
    assert capsys.readouterr().err.count("stay eager") == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_prepacked_layers_give_the_plain_products_and_follow_their_weights(dtype):
    torch.manual_seed(0)
    layer = torch.nn.Linear(70, 33, dtype=dtype).requires_grad_(False)
    ptok.prepack(layer)
    with torch.no_grad():
        for shape in [(1,), (5,), (2, 40), (0,), (3,), (3,)] * 2:
            x = torch.randn(70, *shape).movedim(0, -1).to(dtype)
            wanted = x.double() @ layer.weight.double().T + layer.bias.double()
            torch.testing.assert_close(layer(x), wanted.to(dtype), atol=1e-5, rtol=0.01)
            if shape == (0,):
                layer.weight.mul_(-2)
    assert layer(x.requires_grad_()).requires_grad


def test_fp8_weights_stay_close_to_bf16(tiny):
    if CUDA and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this card has no FP8")
    (losses, grads), (wanted, plain) = (
        gradients(tiny, precision="bf16", fp8=on) for on in (True, False)
    )
    assert losses == pytest.approx(wanted, rel=0.03) and losses != wanted
    assert torch.cosine_similarity(grads, plain, 0) > 0.95
    with pytest.raises(ptok.InputError, match="needs bf16"):
        gradients(tiny, fp8=True)
