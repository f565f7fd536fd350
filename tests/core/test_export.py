import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import ptok
from ptok.packing import pack
from ptok_boxes.tokens import BoxPixels
from ptok_vlms.tiny import FAMILIES, save_tiny_model
from support import noise, refused, run

QUESTION = "Locate the boxes."
REPLY = "Here:(<PIXEL_1>,<PIXEL_2>,<PIXEL_9>,<PIXEL_7>)"
REPLY += "(<PIXEL_3>,<PIXEL_0>,<PIXEL_4>,<PIXEL_8>) Answer: 2"
TRAIN = {
    "smolvlm": {},
    "llava": {"rows": "all", "projector": True},
    "qwen2.5-vl": {"method": "full", "vision": True, "lr": 3e-3},
    "qwen3-vl": {"method": "qlora"},
}
STRANGER = """
import sys, torch, transformers
from PIL import Image
from safetensors.torch import save_file
question, reply, photo, *folders = sys.argv[1:]
for folder in folders:
    processor = transformers.AutoProcessor.from_pretrained(folder)
    auto = transformers.AutoModelForImageTextToText
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    content = [{"type": "image"}, {"type": "text", "text": question}]
    turn = {"role": "user", "content": content}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    text += " " * text.endswith(":") + reply
    inputs = processor(text=[text], images=[[Image.open(photo)]], return_tensors="pt")
    assert reply in processor.tokenizer.decode(inputs.input_ids[0], skip_special_tokens=True)
    save_file({"logits": model(**inputs).logits[0].detach()}, folder + "/logits")
assert not any(name.startswith(("ptok", "peft")) for name in sys.modules)
"""


def config(model, folder, steps, **train):
    noise(70, 40).save(folder / "photo.png")
    (folder / "rows.json").write_text(
        json.dumps([{"prompt": QUESTION, "completion": REPLY, "image": "photo.png"}])
    )
    boxes = {"type": "box-pixels", "bins": 12, "max_boxes": 3, "format": "({x1},{y1},{x2},{y2})"}
    return {
        "model": model,
        "precision": "fp32",
        "tokens": {"boxes": boxes},
        "data": {
            "rows": {"type": "conversations", "file": str(folder / "rows.json"), "holdout": 0}
        },
        "tasks": [{"type": "replay"}],
        "train": {"max_steps": steps, "batch_size": 1, "lr": 1e-2, "rows_lr": 0.1, **train},
    }


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, live = tmp_path_factory.mktemp("export"), {}
    for number, family in enumerate(FAMILIES):
        # Fewer and more spare rows than new tokens; tied and untied.
        model = save_tiny_model(folder / family, family, number % 2 == 0, (9, 0, 40, 9)[number])
        (folder / family / "README.md").write_text(
            "---\nlicense: other\nlicense_name: tiny-1.0\n---\n"
        )
        live[family] = ptok.train(
            config(model, folder, 70, **TRAIN[family]), out=folder / f"run-{family}"
        )
        assert run("export", folder / f"run-{family}", folder / f"out-{family}").exit_code == 0
    outs = [folder / f"out-{family}" for family in FAMILIES]
    subprocess.run(
        [sys.executable, "-c", STRANGER, QUESTION, REPLY, folder / "photo.png", *outs], check=True
    )
    return folder, live


@torch.no_grad()
def logits(trained, photo):
    model, backbone = trained.model, trained.job.backbone
    span = ptok.Block(model.vocabulary.write("boxes", [1, 2, 9, 7, 3, 0, 4, 8]))
    blocks = backbone.layout([ptok.Picture.of(photo), QUESTION], ["Here:", span, " Answer: 2"])
    hidden = model.hidden(pack([blocks], backbone.positions))[:-1]
    return (hidden @ torch.cat([backbone.head.weight, model.new_rows(model.outputs)]).T).cpu()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_span_is_overfitted_and_emitted(exported, family):
    folder, _ = exported
    answer = ptok.load(folder / f"run-{family}").ask(folder / "photo.png", QUESTION)
    assert [thought.codes for thought in answer.thoughts] == [[1, 2, 9, 7, 3, 0, 4, 8]]
    assert (answer.answer, answer.text.replace(") (", ")(")) == ("2", REPLY)


@pytest.mark.parametrize("family", FAMILIES)
def test_live_reloaded_and_exported_logits_agree(exported, family):
    folder, live = exported
    ours = logits(live[family], folder / "photo.png")
    assert torch.equal(logits(ptok.load(folder / f"run-{family}"), folder / "photo.png"), ours)
    theirs = load_file(folder / f"out-{family}" / "logits")["logits"]
    torch.testing.assert_close(theirs, ours, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_size_in_an_export_equals_its_matrix(exported, family):
    out = exported[0] / f"out-{family}"
    model = transformers.AutoModelForImageTextToText.from_pretrained(out)
    rows = len(model.lm_head.weight)
    assert model.lm_head.weight is not model.get_input_embeddings().weight
    assert rows == len(transformers.AutoTokenizer.from_pretrained(out))
    saved = json.loads((out / "config.json").read_text())
    assert saved.get("vocab_size", rows) == saved["text_config"]["vocab_size"] == rows
    card = (out / "README.md").read_text()
    assert "license_name: tiny-1.0" in card and str(exported[0]) not in card


def generated(out, photo, processor, **options):
    inputs = transformers.AutoProcessor.from_pretrained(out).apply_chat_template(
        [
            {
                "role": "user",
                "content": [
                    {"type": "image", "path": str(photo)},
                    {"type": "text", "text": QUESTION},
                ],
            }
        ],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    model = transformers.AutoModelForImageTextToText.from_pretrained(out)
    ids = model.generate(**inputs, logits_processor=[processor], **options)
    return ids[:, inputs["input_ids"].shape[1] :].tolist()


def test_generate_under_the_grammar_equals_our_decoding(finished, tmp_path):
    out, photo = tmp_path / "out", tmp_path / "photo.png"
    ptok.export(finished.folder.path, out)
    noise(70, 40).save(photo)
    example = ptok.Example("", "cot", (ptok.Picture.of(photo), QUESTION))
    (reply,) = finished.generate([example], [finished.request(example, 40)])
    (ids,) = generated(out, photo, ptok.GrammarProcessor(out), max_new_tokens=40)
    assert reply.spans and ids[: len(reply.ids)] == reply.ids[:40]

    torch.manual_seed(0)
    sampling = {"do_sample": True, "temperature": 3.0, "top_k": 0, "num_return_sequences": 16}
    samples = generated(
        out, photo, ptok.GrammarProcessor(out, greedy=False), max_new_tokens=60, **sampling
    )
    spans = [
        span for ids in samples for span in finished.engine.machine.spans(ids) if span.stop < 60
    ]
    assert {span.token for span in spans} == {"boxes", "depth"} and not any(s.cut for s in spans)
    ptok.decode(
        out / "tokenizers" / "depth",
        ["<DEPTH_START>" + "<DEPTH_1>" * 9 + "<DEPTH_END>"],
        tmp_path / "maps",
    )
    assert (tmp_path / "maps" / "0.png").exists()


def test_what_cannot_be_exported_is_refused(exported, tiny, tmp_path, monkeypatch):
    trained = exported[0] / "run-smolvlm"
    assert "in use" in refused("export", trained, exported[0])
    assert "base model" in refused("export", tiny, tmp_path / "out")
    assert "without `train.ema`" in refused("export", trained, tmp_path / "out", "--weights", "ema")
    monkeypatch.setattr(BoxPixels, "why_no_export", "it has a head of its own")
    assert "boxes (box-pixels) cannot be exported: it has" in refused(
        "export", trained, tmp_path / "out"
    )
    assert not list(Path(tmp_path).iterdir())
