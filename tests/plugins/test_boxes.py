from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import ptok
from ptok.dataset import Dataset
from ptok.job import Job
from ptok.machine import Machine, Written
from ptok.replies import read_reply
from ptok.vocabulary import Vocabulary
from ptok_boxes.boxes import iou
from support import rooms_config

BOXES = ptok.create("representation", {"type": "boxes"})
TOKEN = ptok.create("token", {"type": "box-pixels"})


@pytest.mark.parametrize("seed", range(10))
def test_boxes_round_trip_within_one_bin(seed):
    rng = np.random.default_rng(seed)
    boxes = np.vstack([BOXES.sample(rng), [0, 0, 1, 1]])
    (back,) = TOKEN.decoder.decode(TOKEN.tokenizer.encode([boxes]))
    assert np.abs(back[:, None] - boxes).max(-1).min(0).max() < 1 / 336
    np.testing.assert_allclose(iou(boxes, back), box_iou(torch.tensor(boxes), torch.tensor(back)))


def test_the_spelling_is_auroras():
    (codes,) = TOKEN.tokenizer.encode([np.array([[0, 0.5, 0.25, 1]])])
    assert TOKEN.spell(codes) == "(<PIXEL_0>,<PIXEL_168>,<PIXEL_84>,<PIXEL_335>)"


def test_near_coordinates_have_near_features():
    features = TOKEN.features()
    similarity = features @ features[100]
    assert similarity[100] > similarity[103] > similarity[115] > similarity[300]


@pytest.mark.parametrize("turn", Image.Transpose)
def test_boxes_turn_as_pillow_turns_pixels(turn):
    mask = Image.new("L", (50, 20))
    mask.paste(255, (5, 2, 15, 8))
    turned = mask.transpose(turn)
    box = BOXES.turn(np.array([[5 / 50, 2 / 20, 15 / 50, 8 / 20]]), turn)[0]
    assert box * np.tile(turned.size, 2) == pytest.approx(turned.getbbox())


def test_f1_matches_each_box_once():
    a, b = [0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1]
    found = BOXES.metrics([np.array([a, a, a]), None], [np.array([a, b]), np.array([b])])
    assert found == {"f1": 2 * 1 / (3 + 3)}


def test_counts_are_evenly_spread_from_zero_and_true():
    rng, records = np.random.default_rng(0), []
    for n in range(300):
        objects = {
            name: rng.random((rng.geometric(0.4) - 1, 4)) for name in ("person", "knife", "bus")
        }
        objects["never seen"] = np.zeros((0, 4))
        records.append(
            ptok.Record(
                str(n), ptok.Picture(str(n), (1, 1), None), {"objects": ptok.Lazy.of(objects)}
            )
        )
    task = ptok.create("task", {"type": "counting", "max_count": 3})
    task.bind({"boxes": TOKEN})
    examples = [e for e in task.examples(records, rng, training=False) if e.mode == "cot"]
    assert Counter(e.answer for e in examples[:200]) == dict.fromkeys("0123", 50)
    assert len({e.id for e in examples}) == len(examples)
    assert {e.question.split()[2] for e in examples} == {"people", "knives", "buses"}
    for example in examples:
        number, name = example.id.split("/")
        assert int(example.answer) == len(records[int(number)].values["objects"].load()[name])


@pytest.mark.parametrize("kind", ["box-pixels", "box-digits"])
@pytest.mark.parametrize(
    "layout", ["({x1},{y1},{x2},{y2}){n}", "\nBox {n}: [{x1}, {y1}, {x2}, {y2}]"]
)
def test_a_reply_reads_back_as_its_boxes_and_its_words(tiny, kind, layout):
    job = Job({"model": tiny, "tokens": {"boxes": {"type": kind, "format": layout}}})
    vocabulary, codes = Vocabulary(job.tokens, job.backbone), [1, 20, 300, 335, 7, 7, 8, 9]
    machine, text = Machine(vocabulary, "cpu"), job.backbone.encode_text
    assert len(vocabulary.ids) == (336 if kind == "box-pixels" else 0)
    ids = [*text("See (B) "), *vocabulary.write("boxes", codes), *text(" (so) 2")]
    assert read_reply(vocabulary, machine, ids, True).parts == [
        "See (B) ",
        Written("boxes", codes),
        " (so) 2",
    ]


def test_a_box_that_the_limit_cuts_is_not_read_as_a_count(tiny):
    job = Job({"model": tiny, "tokens": {"boxes": {"type": "box-digits"}}})
    vocabulary = Vocabulary(job.tokens, job.backbone)
    ids = list(job.backbone.encode_text("(1,2,3,4)1(2,3"))
    reply = read_reply(vocabulary, Machine(vocabulary, "cpu"), ids, False)
    assert reply.words == "" and [span.cut for span in reply.spans] == [True]


def test_the_smoothed_choice_prefers_a_broad_peak_to_a_spike():
    probabilities = torch.zeros(1, 336)
    probabilities[0, 50], probabilities[0, 195:206] = 0.2, 0.8 / 11
    assert int(TOKEN.tokenizer.merit(probabilities).argmax()) == 200


def test_auroras_counting_set_has_one_question_an_image(tiny):
    task = {"type": "counting", "images": 20, "reasoning_images": 5}
    rooms = {"type": "rooms", "limit": 40, "size": 32, "holdout": 0}
    examples = Dataset(Job(rooms_config(tiny, data={"rooms": rooms}, tasks=[task]))).training()[
        "counting"
    ]
    assert Counter(e.mode for e in examples) == {"atomic": 20, "cot": 5, "direct": 5}
    assert len({e.pictures for e in examples}) == 20
