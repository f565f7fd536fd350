import json

import numpy as np
import pytest
import torch
import transformers

import ptok
from ptok.dataset import Dataset
from ptok.job import Job
from support import noise, refused, rooms_config, run, save_benchmarks


@pytest.fixture
def config(tiny, tmp_path):
    """Unlabelled photos, and a detector that always finds one cat in their right half."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    labels = {"id2label": {0: "cat", 1: "dog"}, "num_detection_tokens": 3, "image_size": [32, 32]}
    model = transformers.YolosForObjectDetection(transformers.YolosConfig(**sizes, **labels))
    with torch.no_grad():
        for head, bias in (
            (model.class_labels_classifier, torch.tensor([0.6, 0.1, 0.3]).log()),
            (model.bbox_predictor, torch.tensor([0.751, 0.501, 0.4, 0.5]).logit()),
        ):
            head.layers[-1].weight.zero_()
            head.layers[-1].bias.copy_(bias)
    model.save_pretrained(tmp_path / "yolos")
    size = {"shortest_edge": 32, "longest_edge": 64}
    transformers.YolosImageProcessor(size=size).save_pretrained(tmp_path / "yolos")
    (tmp_path / "photos").mkdir()
    noise(200, 100).save(tmp_path / "photos" / "wide.png")
    detector = {"type": "detector", "model": str(tmp_path / "yolos")}
    photos = {"type": "images", "images": str(tmp_path / "photos"), "specialists": [detector]}
    return rooms_config(tiny, data={"photos": photos}, tasks=[{"type": "counting"}])


def objects(config, *overrides):
    job = Job(config, [f"data.photos.specialists.0.{override}" for override in overrides])
    return Dataset(job).train["photos"][0].values["objects"].load()


def test_detections_become_counts(config):
    assert ptok.check(config)["estimated"]
    found = objects(config)
    np.testing.assert_allclose(found["cat"], [[0.55, 0.25, 0.95, 0.75]])  # three copies, merged
    assert found["dog"].shape == (0, 4)
    assert len(objects(config, "threshold=0.7")["cat"]) == 0
    assert set(objects(config, "threshold=0.7", "doubt=0.4")) == {"dog"}


def test_a_wrong_category_or_model_is_named(config, tiny, tmp_path):
    with pytest.raises(ptok.InputError, match="It has: cat, dog"):
        objects(config, "categories=[cow]")
    with pytest.raises(ptok.InputError, match="not an object detector"):
        objects(config, f"model={tiny}")
    transformers.Owlv2Config().save_pretrained(tmp_path / "owl")
    with pytest.raises(ptok.InputError, match="List its `categories`"):
        objects(config, f"model={tmp_path / 'owl'}")


def test_an_open_vocabulary_detector_finds_the_listed_categories(config, tiny, tmp_path):
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text, vision = sizes | {"vocab_size": 400}, sizes | {"image_size": 32, "patch_size": 16}
    torch.manual_seed(0)
    owl = transformers.OwlViTConfig(text_config=text, vision_config=vision, projection_dim=16)
    model = transformers.OwlViTForObjectDetection(owl)
    for head in (model.class_head.logit_scale, model.box_head.dense2):  # scores of about a half
        head.weight.data.zero_()
    model.class_head.logit_shift.weight.data.zero_()
    model.save_pretrained(tmp_path / "owl")
    images = transformers.OwlViTImageProcessor(size={"height": 32, "width": 32})
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    transformers.OwlViTProcessor(images, tokenizer).save_pretrained(tmp_path / "owl")
    found = objects(config, f"model={tmp_path / 'owl'}", "categories=[lamp, box]", "threshold=0.1")
    assert {name: boxes.shape for name, boxes in found.items()} == {"box": (4, 4), "lamp": (4, 4)}


def test_a_detector_is_handed_to_the_model_as_a_tool(config, tiny, tmp_path):
    benchmark = save_benchmarks(tmp_path)["seed-bench"]
    file = benchmark / "SEED-Bench.json"
    file.write_text(file.read_text().replace("red chairs", "black cats", 1))
    tool = ["eval", tiny, benchmark, "--tool", "--out", tmp_path / "out"]
    assert "Name a --specialist" in refused(*tool)
    run(*tool, "--specialist", json.dumps(config["data"]["photos"]["specialists"][0]))
    rows = [json.loads(line) for line in (tmp_path / "out/predictions.jsonl").open()]
    cats, chairs = (
        r["question"] for r in sorted(rows, key=lambda r: r["id"]) if r["mode"] == "tool"
    )
    assert "A detector found: (0.55,0.23,0.95,0.73)." in cats and "detector" not in chairs
