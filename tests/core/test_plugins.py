"""A stranger's plugin, through the public API alone."""

import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import ptok
from support import rooms_config

COLOURS = [(250, 10, 10), (10, 250, 10), (10, 10, 250), (250, 250, 10)]


class Swatch(ptok.Representation):
    def read(self, path):
        return np.array(ptok.read_json(path))

    def turn(self, value, turn):
        return value

    def draw(self, value, image):
        return Image.new("RGB", image.size, tuple(int(channel) for channel in value))

    def distance(self, value, truth):
        return float(np.abs(value - truth).max())

    def metrics(self, values, truths):
        return {}

    def sample(self, rng):
        return rng.integers(0, 256, 3)


class Levels(ptok.Tokenizer, ptok.Decoder):
    size = 8

    def encode(self, values):
        return [(value // 32).tolist() for value in values]

    def decode(self, spans):
        return [np.array(codes) * 32 + 16 for codes in spans]


class ColourToken(ptok.PerceptionToken):
    representation = "swatch"
    default_prefix = "LEVEL"
    tokenizer = decoder = Levels()
    grammar = ptok.Grammar((range(8),) * 3, start="<COLOUR>", end="</COLOUR>")


class Cards(ptok.Source):
    gives = ("swatch",)

    def records(self):
        return [
            ptok.Record(
                str(rgb),
                ptok.Picture.of(Image.new("RGB", (9, 9), rgb)),
                {"swatch": ptok.Lazy.of(np.array(rgb))},
            )
            for rgb in COLOURS
        ]


class Redness(ptok.CurriculumTask):
    representations = needs = ("swatch",)

    def examples(self, records, rng, training):
        for record in records:
            value = record.values["swatch"]
            answer = "yes" if value.load()[0] > 128 else "no"
            response = (ptok.Span(self.token, value), f" Answer: {answer}")
            yield ptok.Example(record.id, "cot", (record.picture, "Any red?"), response, answer)


def test_a_new_token_type_trains_and_decodes(tiny, tmp_path, install):
    install(
        ("representation", "swatch", Swatch),
        ("token", "colour", ColourToken),
        ("source", "cards", Cards),
        ("task", "redness", Redness),
    )
    config = {
        "model": tiny,
        "precision": "fp32",
        "tokens": {"colour": {"type": "colour"}},
        "data": {"cards": {"type": "cards", "holdout": 0}},
        "tasks": [{"type": "redness"}],
        "train": {"max_steps": 250, "batch_size": 4, "lr": 5e-3},
    }
    ptok.train(config, out=tmp_path / "run")
    run = ptok.load(tmp_path / "run")
    for rgb, expected in zip(COLOURS, ["yes", "no", "no", "yes"], strict=True):
        reply = run.ask(Image.new("RGB", (20, 10), rgb), "Any red?")
        assert reply.answer == expected
        assert np.abs(np.array(reply.pictures[0].getpixel((0, 0))) - rgb).max() <= 16
    assert reply.text == "<COLOUR><LEVEL_7><LEVEL_7><LEVEL_0></COLOUR> Answer: yes"


def python(code, path=""):
    environment = os.environ | {"PYTHONPATH": str(path)}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def test_a_plugin_that_fails_to_import_is_named_and_the_rest_work(tmp_path):
    (tmp_path / "broken.py").write_text("import a_library_that_is_missing")
    info = tmp_path / "ptok_broken-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: ptok-broken\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ptok]\naaa = broken\n")
    done = python("import sys, ptok.cli; sys.argv[1:] = ['plugins']; ptok.cli.main()", tmp_path)
    assert done.returncode == 0
    assert "ptok-broken" in done.stderr and "a_library_that_is_missing" in done.stderr
    assert "depth-vqvae" in done.stdout and "box-pixels" in done.stdout


def test_a_part_that_fails_to_import_is_named(install):
    install(("token", "lazy", "a_module_that_is_missing:Token"))
    with pytest.raises(ptok.InputError, match=r"'lazy' of plugin 'test-plugin'.*a_module_that"):
        ptok.create("token", {"type": "lazy"})


def test_a_clash_of_names_names_both_owners(install):
    install(("token", "box-pixels", ColourToken))
    with pytest.raises(ptok.InputError, match=r"perception-tokens.*test-plugin-dist"):
        ptok.create("token", {"type": "box-pixels"})


def test_a_clash_of_spellings_names_both_owners(tiny):
    tokens = {"coarse": {"type": "box-pixels", "bins": 8}, "fine": {"type": "box-pixels"}}
    config = rooms_config(tiny, tokens=tokens, tasks=[{"type": "counting", "token": "fine"}])
    with pytest.raises(ptok.InputError, match=r"tokens\.coarse and tokens\.fine .*<PIXEL_0>"):
        ptok.check(config)
    assert len(ptok.check(config, ["tokens.coarse.prefix=CELL"])["tokens"]) == 2


def test_discovery_and_help_import_nothing_heavy():
    code = "import sys, ptok.cli; ptok.cli.application(); print(*sys.modules)"
    loaded = set(python(code).stdout.split())
    assert "ptok_depth" in loaded
    assert not loaded & {"torch", "transformers", "numpy", "pydantic"}


def test_every_export_and_every_registered_part_loads():
    assert all(getattr(ptok, name) is not None for name in ptok.__all__)
    assert all(entry.load() for entry in ptok.plugins().entries)
