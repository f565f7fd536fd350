"""What plugins and their runs can rely on: the API's version, single files, origins, the schema."""

import hashlib
import json
import sys
from types import SimpleNamespace

import jsonschema
import pytest
import yaml
from pydantic import Field

import ptok
from ptok.dataset import Dataset
from ptok.encoder import Encoder
from ptok.folder import RunFolder
from ptok.job import Job
from ptok.registry import Plugins
from ptok_boxes.tokens import BoxOptions, BoxPixels
from ptok_vlms.smolvlm import SmolVLM, SmolVLMOptions
from support import needs_two_ranks, noise, refused, rooms_config, run

SOURCE = """
import ptok
from ptok_boxes.tokens import BoxOptions, BoxPixels

class Options(BoxOptions):
    colour: str = "red"  # of nothing at all

class Corners(BoxPixels):
    options: Options
    default_prefix = "CORNER"

@ptok.hookimpl
def ptok_register(registry):
    registry.add("token", "corners", Corners)
"""


def boxes_config(model, kind="box-pixels"):
    config = rooms_config(model, tasks=[{"type": "counting"}], eval={"limit": 0})
    config["train"]["max_steps"] = 2
    return config | {"tokens": {"boxes": {"type": kind, "bins": 8}}}


@pytest.fixture
def forget():
    """As a new process would, forget the files that were given."""
    yield ptok.plugins.cache_clear
    ptok.plugins.cache_clear()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("PTOK_API = 2", "plugin API 2, and this ptok has API 1. Upgrade perception-tokens."),
        ("PTOK_API = 0", "plugin API 0, and this ptok has API 1. Upgrade the plugin."),
        ("def ptok_register(registry): pass", "under `@ptok.hookimpl`"),
    ],
)
def test_a_plugin_for_another_api_is_named_and_the_rest_work(tmp_path, monkeypatch, code, message):
    (tmp_path / "dated.py").write_text(code)
    ptok.write_text(tmp_path / "dated-1.dist-info/METADATA", "Name: ptok-dated\nVersion: 1\n")
    ptok.write_text(tmp_path / "dated-1.dist-info/entry_points.txt", "[ptok]\naaa = dated\n")
    monkeypatch.syspath_prepend(tmp_path)
    (found := Plugins()).discover()
    del sys.modules["dated"]
    assert message in found.broken["aaa (ptok-dated)"]
    assert found.find("token", "box-pixels")


class Inner(ptok.Options):
    rate: float = Field(default=0.5, gt=0)  # beside


class Documented(BoxOptions):
    # Above,
    # on two lines.
    first: ptok.ConfigPath
    second: tuple[int, int] | None = None
    """Below."""
    third: list[str] = Field(default_factory=list, description="Given.")
    fourth: str = "# no comment"
    inner: Inner = Inner(rate=0.25)
    sigma: float = 1


def test_a_parts_options_are_shown_with_types_defaults_and_meanings(install):
    part = type("Part", (BoxPixels,), {"__annotations__": {"options": Documented}})
    install(("token", "documented", part))
    (found,) = json.loads(run("plugins", "documented", "--json").stdout)["parts"]
    assert [tuple(option.values()) for option in found["options"][:6]] == [
        ("first", "path", True, None, "Above, on two lines."),
        ("second", "[integer, integer] | null", False, None, "Below."),
        ("third", "[text, ...]", False, [], "Given."),
        ("fourth", "text", False, "# no comment", ""),
        ("inner.rate", "number > 0", False, 0.25, "beside"),
        ("sigma", "number", False, 1, "of the soft targets, as a share of the picture's side"),
    ]
    assert "Did you mean 'documented'" in refused("plugins", "documentd")


def test_every_installed_part_is_shown():
    for entry in ptok.plugins().entries:
        assert f"{entry.kind} {entry.name} (" in run("plugins", entry.name).stdout


@needs_two_ranks
def test_a_file_trains_on_two_ranks_and_its_run_asks_for_it(tiny, tmp_path, forget):
    file, config, out = tmp_path / "data.py", tmp_path / "config.yaml", tmp_path / "run"
    file.write_text(SOURCE)
    config.write_text(yaml.safe_dump(boxes_config(tiny, "corners")))
    assert "Unknown token 'corners'" in refused("check", config)
    train = ["train", config, "train.devices=2", "--out", out, "--plugin", file]
    assert run(*train).exit_code == 0
    assert run("export", out, tmp_path / "export", "--plugin", file).exit_code == 0
    noise(40, 30).save(photo := tmp_path / "photo.png")
    question = [photo, "-q", "Where?", "--think", "boxes", "--out", tmp_path]
    for folder in (out, tmp_path / "export"):
        forget()
        (folder / "data.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        message = refused("ask", folder, *question)
        assert "`--plugin data.py`" in message
        assert hashlib.sha256(SOURCE.encode()).hexdigest() in message
        file.write_text(SOURCE + "# changed")
        assert "differs from it" in refused("ask", folder, *question, "--plugin", file)
        assert "differs from it" in refused(*train)
        file.write_text(SOURCE)
        assert "<CORNER_" in run("ask", folder, *question, "--plugin", file).stdout
    assert not (tmp_path / "ran").exists()


def test_a_bad_file_is_named(tmp_path, forget):
    file = tmp_path / "mine.py"
    assert "mine.py: No such file" in refused("plugins", "--plugin", file)
    for code, message in [
        ("\n\n1 / 0", "mine.py, line 3 failed to load: ZeroDivisionError"),
        ("def f(:", "SyntaxError"),
        ("", "no function `ptok_register`"),
        (SOURCE + "PTOK_API = 7", "plugin API 7"),
    ]:
        file.write_text(code)
        assert message in refused("demo", "--plugin", file)  # a plugin's own command
    file.write_text(SOURCE)
    with pytest.raises(ptok.InputError, match="has changed"):
        ptok.use_plugin(file, "0" * 64)
    assert not ptok.plugins().files
    assert "of nothing at all" in run("plugins", "corners", "--plugin", file).stdout


def test_a_missing_plugin_is_named_by_a_run_and_by_its_export(tiny, tmp_path, forget):
    def register(name):
        hook = ptok.hookimpl(lambda registry: registry.add("token", name, BoxPixels))
        ptok.plugins().register(SimpleNamespace(ptok_register=hook), "c", "ptok-corners", "1.2")

    register("corners")
    ptok.train(boxes_config(tiny, "corners"), out=tmp_path / "run")
    ptok.export(tmp_path / "run", tmp_path / "export")
    forget()
    for name in ("run", "export"):
        with pytest.raises(ptok.InputError, match=r"ptok-corners 1\.2.*`pip install ptok-corners`"):
            ptok.load(tmp_path / name)
    register("renamed")
    with pytest.raises(ptok.InputError, match=r"`pip install ptok-corners==1\.2`"):
        ptok.load(tmp_path / "run")


FILLING = """
import ptok
from ptok_boxes.tokens import BoxOptions, BoxPixels

class Options(BoxOptions):
    shift: int = 0

class Constant(ptok.Tokenizer):
    learned = True

    def __init__(self, options):
        self.size, self.shift = options.bins, options.shift

    def fit(self, values, seed):
        self.code = CODE

    def save(self, folder):
        ptok.write_json(folder / "code.json", self.code)

    def load(self, folder):
        self.code = ptok.read_json(folder / "code.json")

    def encode(self, values):
        return [[self.code + self.shift] * 4 for _ in values]

class Tokens(BoxPixels):
    options: Options

    def __init__(self, options):
        super().__init__(options)
        self.tokenizer = Constant(options)
"""


def test_cached_codes_follow_a_plugins_options_and_edits(tiny, tmp_path, install, monkeypatch):
    def codes(fitted, **options):
        (tmp_path / f"filling{fitted}.py").write_text(FILLING.replace("CODE", str(fitted)))
        monkeypatch.syspath_prepend(tmp_path)
        ptok.plugins().unregister("test-plugin")
        install(("token", "filling", f"filling{fitted}:Tokens"))
        config = boxes_config(tiny, "filling")
        config["tokens"]["boxes"] |= options
        job = Job(config)
        examples, encoder = Dataset(job).training()["counting"], Encoder(job)
        encoder.fit(examples, {})
        return encoder.codes(next(e for e in examples if e.spans).spans[0])

    assert [codes(1), codes(1, shift=1), codes(5)] == [[1] * 4, [2] * 4, [5] * 4]


class LaterBoxOptions(BoxOptions):
    added: int = 3


class LaterBackboneOptions(SmolVLMOptions):
    added: int = 3


def test_a_run_resumes_after_options_were_added(tiny, tmp_path, monkeypatch):
    config, folder = boxes_config(tiny), RunFolder(tmp_path / "run")
    ptok.train(config, out=folder.path)
    folder.results.unlink()
    folder.weights.unlink()
    manifest = folder.read_manifest()
    del manifest["config"]["train"]["clip"]
    ptok.write_json(folder.manifest, manifest)
    monkeypatch.setitem(BoxPixels.__annotations__, "options", LaterBoxOptions)
    monkeypatch.setitem(SmolVLM.__annotations__, "options", LaterBackboneOptions)
    for key, before in (("tokens.boxes.added", 3), ("train.clip", 1.0)):
        with pytest.raises(ptok.InputError, match=f"{key}: {before} there, 4"):
            ptok.train(config, [f"{key}=4"], folder.path)
    assert ptok.train(config, out=folder.path).job.backbone.options.added == 3
    assert folder.results.exists()


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(run("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_takes_every_recipe_and_a_resolved_config(validator, tiny):
    for entry in ptok.plugins().of_kind("recipe"):
        validator.validate(yaml.safe_load(entry.load().read_text()))
    validator.validate(Job(rooms_config(tiny, reasoning={"bottleneck": True})).resolved())
    validator.validate(rooms_config(tiny, reasoning={"bottleneck": True}, curriculum={"end": 0}))
    validator.validate({"model": "a", "train": None, "curriculum": None, "tasks": None})
    assert "a span has grid x grid codes" in json.dumps(validator.schema)


@pytest.mark.parametrize(
    "wrong",
    [
        {"modle": "a"},
        {"train": {"lora": {"rank": 0}}},
        {"tokens": {"a": {}}},
        {"tokens": {"a": "box-pixels"}},
        {"tokens": {"a": {"type": "counting"}}},
        {"tokens": {"a b": {"type": "box-pixels"}}},
        {"tokens": {"a": {"type": "box-pixels", "grid": 3}}},
        {"tokens": {"a": {"type": "vae-latents", "guidance": {"text": 0}}}},
        {"data": {"a": {"type": "coco"}}},
        {"data": {"a": {"type": "rooms", "specialists": [{"type": "detector", "treshold": 1}]}}},
        {"tasks": [{"type": "counting", "max_count": "many"}]},
        {"curriculum": {"temperature": 1}},
        {"backbone": {"image_sise": 64}},
        {"eval": {"benchmarks": [{"type": "blink", "choices": 3}]}},
    ],
    ids=json.dumps,
)
def test_the_schema_refuses_a_wrong_config(validator, wrong):
    assert validator.is_valid({"model": "a"}) and not validator.is_valid({"model": "a"} | wrong)
