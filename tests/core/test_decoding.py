import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
import transformers

import ptok
from plain import Plain
from ptok.decoding import Engine, Request
from ptok.machine import Machine, Written
from ptok.slots import Batch, Slot
from ptok.stepping import Stepper
from ptok.vocabulary import Vocabulary
from support import noise, prepare, rooms_config


@pytest.fixture(scope="module")
def setup(tiny):
    return prompts_for(tiny)


def prompts_for(name):
    job, model, _, examples = prepare(rooms_config(name))
    two = (ptok.Picture.of(noise(50, 20)), ptok.Picture.of(noise(20, 50, 1)), "And these?")
    examples = [
        *examples[::4],
        replace(examples[0], prompt=two),
        replace(examples[0], prompt=("Hi",)),
    ]
    return job, model, examples, [job.backbone.layout(e.prompt, None) for e in examples]


@pytest.mark.parametrize("temperature", [0, 1.3])
def test_batched_equals_single(family, temperature):
    _, model, _, prompts = prompts_for(family)
    openings = [None, "boxes", "depth"]
    requests = [
        Request(p, 8 + 5 * i, temperature, i, openings[i % 3]) for i, p in enumerate(prompts)
    ]
    batched = list(Engine(model).generate(requests))
    assert batched == list(Engine(model).generate(requests, batch_size=1))
    assert {span.token for reply in batched for span in reply.spans} == {"boxes", "depth"}


def test_the_untrained_arm_equals_generate(family):
    job, model, examples, prompts = prompts_for(family)
    plain, base = (
        Plain(job, model),
        transformers.AutoModelForImageTextToText.from_pretrained(family).to(model.device),
    )
    spare = list(range(job.backbone.text_size, job.backbone.table_size))
    with model.without_adapter():
        replies = list(
            Engine(model).generate([Request(prompt, 12, spans=False) for prompt in prompts])
        )
    for example, reply in zip(examples, replies, strict=True):
        inputs, stops = plain.inputs(example, answered=False), sorted(job.backbone.stop_ids)
        ids = base.generate(**inputs, max_new_tokens=12, suppress_tokens=spare, eos_token_id=stops)
        assert reply.ids == [
            i for i in ids[0, inputs["input_ids"].shape[1] :].tolist() if i not in stops
        ]


def test_codes_are_the_best_that_a_full_forward_pass_allows(setup):
    """Forced tokens are fed several at a time, so the cache must place them rightly."""
    job, model, examples, prompts = setup
    plain, first = Plain(job, model), model.vocabulary.first["boxes"]
    replies = Engine(model).generate([Request(prompt, 30, opening="boxes") for prompt in prompts])
    for example, reply in zip(examples, replies, strict=True):
        inputs = plain.inputs(example, answered=False)
        inputs["input_ids"] = torch.cat(
            [inputs["input_ids"], inputs["input_ids"].new_tensor([reply.ids])], 1
        )
        del inputs["attention_mask"]
        logits = plain.model(**inputs).logits[0, -len(reply.ids) - 1 : -1, first : first + 24]
        codes = [(at, i - first) for at, i in enumerate(reply.ids) if first <= i < first + 24]
        assert len(codes) >= 4
        assert [code for _, code in codes] == [int(logits[at].argmax()) for at, _ in codes]


def test_every_sampled_span_parses_and_spare_rows_are_never_sampled(setup):
    job, model, _, prompts = setup
    requests = [Request(prompts[i % 3], 70, 3.0, i, ["depth", None][i % 2]) for i in range(48)]
    spans = Counter()
    for reply in Engine(model).generate(requests):
        assert not any(job.backbone.text_size <= i < job.backbone.table_size for i in reply.ids)
        assert not job.backbone.stop_ids & set(reply.ids)
        for span in reply.spans:
            assert not span.cut or (reply.cut and span is reply.parts[-1])
            if not span.cut:
                assert job.tokens[span.token].grammar.fault(span.codes) is None
                spans[span.token] += 1
    assert spans["depth"] >= 24 and spans["boxes"] >= 24


def choose(model, text, new, count=1, temperature=0.0, state=0):
    """What the engine picks when the logits are `text` (a dict over -30) and `new`."""
    head = model.backbone.head.weight
    saved, hidden = head.data.clone(), head.new_zeros(count, head.shape[1])
    hidden[:, 0], head.data[:, 0] = 1, -30
    for token, logit in text.items():
        head.data[token, 0] = logit
    outputs = head.new_zeros(len(new), head.shape[1])
    outputs[:, 0] = new
    slots = [
        Slot(Request([], 9, temperature), 9, random.Random(i), state=state) for i in range(count)
    ]
    try:
        batch = Batch(model, Engine(model).machine, Stepper(model, count, 9))
        batch.outputs = outputs
        return batch.choose(slots, hidden)
    finally:
        head.data.copy_(saved)


def test_a_span_without_a_marker_opens_on_its_summed_probability(setup):
    model = setup[1]
    new, first = torch.full((42,), -30.0), model.vocabulary.first["boxes"]
    new[:24], new[5] = 0, 0.1  # together about e^3.18, though each is far below the text
    assert choose(model, {50: 3.1}, new) == [first + 5]
    assert choose(model, {50: 3.3}, new) == [50]


def test_sampling_follows_the_probabilities(setup):
    model = setup[1]
    new, first = torch.full((42,), -30.0), model.vocabulary.first["boxes"]
    new[0], new[1] = torch.tensor([0.3, 0.2]).log() * 2
    counts = Counter(choose(model, {50: 2 * torch.tensor(0.5).log()}, new, 3000, temperature=2))
    assert [counts[i] / 3000 for i in (50, first, first + 1)] == pytest.approx(
        [0.5, 0.3, 0.2], abs=0.03
    )


def test_no_stop_id_ends_a_span(setup):
    job, model, *_ = setup
    assert len(job.backbone.stop_ids) == 2
    inside = (
        Machine(model.vocabulary, "cpu").edge_for(0, model.vocabulary.ids["<DEPTH_START>"]).target
    )
    (chosen,) = choose(
        model, dict.fromkeys(job.backbone.stop_ids, 50), torch.zeros(42), state=inside
    )
    assert model.vocabulary.ids["<DEPTH_0>"] <= chosen <= model.vocabulary.ids["<DEPTH_15>"]


def test_a_span_that_the_limit_cuts_is_reported(setup):
    _, model, _, prompts = setup
    (reply,) = Engine(model).generate([Request(prompts[0], 5, opening="depth")])
    assert reply.cut and reply.spans[0].cut and len(reply.spans[0].codes) == 4


@pytest.mark.parametrize("seed", range(30))
def test_any_grammar_reads_back_what_it_writes(setup, seed):
    job, rng = setup[0], random.Random(seed)
    item = [range(2, 9), *rng.choices([range(24), range(3), ", ", "{n}."], k=rng.randint(0, 4))]
    least = rng.randint(0, 2)
    markers = rng.choice([None, "<S>"]), rng.choice([None, "<E>"])
    if seed % 3 == 0:
        item, least, markers = [rng.choice(["(", "\nBox {n}: ("]), *item], min(least, 1), ()
    made = ptok.Grammar(tuple(item), least, 12, *markers)
    token = type("Token", (type(job.tokens["boxes"]),), {"grammar": made})(
        job.tokens["boxes"].options
    )
    vocabulary = Vocabulary({"own": token, "depth": job.tokens["depth"]}, job.backbone)
    codes = [rng.choice(slot) for _ in range(rng.randint(max(least, 1), 12)) for slot in made.slots]
    depth = vocabulary.write("depth", range(9))
    assert len(depth) == 9 + 2
    ids = [60, 61, *vocabulary.write("own", codes), *depth, 62]
    own, second = Machine(vocabulary, "cpu").spans(ids)
    assert [own, second] == [Written("own", codes), Written("depth", list(range(9)))]
    assert (own.start, own.stop, second.start, second.stop) == (
        2,
        *[len(ids) - 12] * 2,
        len(ids) - 1,
    )


def test_unconstrained_decoding_equals_generate_and_broken_spans_are_reported(setup):
    job, model, examples, prompts = setup
    plain, stops = Plain(job, model), sorted(job.backbone.stop_ids)
    spare = list(range(job.backbone.text_size, job.backbone.table_size))
    replies = list(Engine(model).generate([Request(p, 25, constrained=False) for p in prompts]))
    for example, reply in zip(examples, replies, strict=True):
        inputs = plain.inputs(example, answered=False)
        ids = plain.model.generate(
            **inputs, max_new_tokens=25, suppress_tokens=spare, eos_token_id=stops
        )
        assert reply.ids == [
            i for i in ids[0, inputs["input_ids"].shape[1] :].tolist() if i not in stops
        ]
    assert any(
        span.cut and span is not reply.parts[-1] for reply in replies for span in reply.spans
    )


@pytest.mark.parametrize("seed", range(20))
def test_any_ids_parse_and_a_whole_span_keeps_its_grammar(setup, seed):
    job, model, *_ = setup
    vocabulary, rng = model.vocabulary, random.Random(seed)
    ids = [60, *vocabulary.write("depth", range(9)), 61, *vocabulary.write("boxes", range(8)), 62]
    for _ in range(3):
        at = rng.randrange(len(ids))
        ids[at : at + rng.randint(0, 1)] = rng.choices(
            [60, *vocabulary.ids.values()], k=rng.randint(0, 1)
        )
    spans = Machine(vocabulary, "cpu").spans(ids)
    covered = [at for span in spans for at in range(span.start, span.stop)]
    assert covered == sorted(set(covered))
    assert {at for at, i in enumerate(ids) if i >= vocabulary.base} <= set(covered)
    assert all(span.cut or not job.tokens[span.token].grammar.fault(span.codes) for span in spans)
