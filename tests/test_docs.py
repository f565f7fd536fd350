"""The docs build, and their commands and configs work. A tiny model stands in for the real one."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml
from PIL import Image

import ptok
from ptok.cli import application
from ptok.job import Job
from support import REAL_MODEL, noise, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def test_the_site_builds_in_strict_mode(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_the_readmes_links_lead_somewhere():
    links = re.findall(r"\]\((?!http)([^)#]+)", PAGES[0].read_text())
    assert links and [link for link in links if not (ROOT / link).exists()] == []


def test_every_command_has_the_options_that_it_is_shown_with():
    commands, count = typer.main.get_command(application()).commands, 0
    for page in PAGES:
        shown = re.findall(r"(?m)(?:^|`|-m )ptok ([a-z][\w-]*)([^`#|\n]*)", page.read_text())
        for name, rest in shown:
            known = {
                o for each in commands[name].params for o in (*each.opts, *each.secondary_opts)
            }
            assert set(re.findall(r"--[\w-]+", rest)) <= known, f"{page.name}: ptok {name}{rest}"
            count += 1
    assert count > 100


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """With the table that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    rows = ["image,question,answer,depth,normals,boxes"]
    for n in range(4):
        noise(40, 30, n).save(f"photos/{n}.png")
        noise(40, 30, 9 + n).save(f"normals{n}.png")
        Image.fromarray(np.asarray(noise(40, 30, 20 + n))[..., 0]).save(f"depth{n}.png")
        rows.append(f'{n}.png,Level?,yes,depth{n}.png,normals{n}.png,"[[1, 2, 20, 25]]"')
    Path("questions.csv").write_text("\n".join(rows))


CONFIGS = {
    f"{page.name}-{number}": text
    for page in PAGES
    for number, text in enumerate(blocks(page, "yaml"))
    if text.startswith("model:")
}


@pytest.mark.parametrize("name", CONFIGS)
def test_each_whole_config_trains(name, workplace, roomy, autoencoder):
    Path("config.yaml").write_text(CONFIGS[name])
    config, small = yaml.safe_load(CONFIGS[name]), [f"model={roomy}", "eval={limit: 0}"]
    small += ["train={max_steps: 1, batch_size: 2, validate_every: 0}"]
    small += ["data.rooms.limit=4", "data.rooms.size=64"] * ("rooms" in config["data"])
    for token, section in config["tokens"].items():
        latents = {"model": autoencoder, "image_size": 8}
        sizes = {
            "vae-latents": latents,
            "vqgan-rgb": {"image_size": 16, "codes": 8, "fit_steps": 2},
        }
        small += [f"tokens.{token}.{k}={v}" for k, v in sizes.get(section["type"], {}).items()]
    trained = ptok.train("config.yaml", small)
    assert json.loads(trained.folder.metrics.read_text())["loss"] > 0


def test_each_part_of_a_config_has_valid_keys():
    parts = [
        yaml.safe_load(t) for p in PAGES for t in blocks(p, "yaml") if t not in CONFIGS.values()
    ]
    tasks = [task for part in filter(None, parts) for task in part.get("tasks", ())]
    assert tasks and all(ptok.create("task", task) for task in tasks)


def test_the_quick_start_runs(workplace, tiny):
    page = ROOT / "docs/index.md"
    for line in (line for block in blocks(page, "sh") for line in block.splitlines()):
        if line.startswith("photo="):
            photo = subprocess.check_output(["sh", "-c", f"{line}; echo $photo"], text=True).strip()
            continue
        command, _, file = line.partition(" > ")
        done = run(*shlex.split(command.replace("$photo", photo) if "$" in line else command)[1:])
        assert done.exit_code == 0, done.stderr
        if file:
            config = yaml.safe_load(done.stdout.replace(REAL_MODEL, tiny))
            config["data"]["rooms"] |= {"limit": 6, "holdout": 2, "size": 64}
            config["train"]["max_steps"], config["eval"]["limit"] = 2, 1
            Path(file).write_text(yaml.safe_dump(config))
    assert Job({"model": "exported"}).backbone.entry.name == "smolvlm"


def test_the_tutorial_runs(tmp_path, roomy):
    """In an environment of its own that borrows this one's packages, and needs no index."""
    venv.create(home := tmp_path / "env")
    (packages,) = home.glob("lib/*/site-packages")
    lent = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (packages / "lent.pth").write_text(lent)
    script = "".join(blocks(ROOT / "docs/tutorial.md", "sh")).replace(REAL_MODEL, roomy)
    script = script.replace("{image_size: 256}", "{}").replace("max_steps: 20", "max_steps: 2")
    tools = "".join(
        f'{name}() {{ python -m {name} "$@"; }}\n' for name in ("ptok", "pip", "pytest")
    )
    # pip reads this variable's 0 as the switch being on.
    settings = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    settings["PATH"] = f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", tools + script],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "<NORMALS_START>" in done.stdout and list(tmp_path.glob("normals/thoughts/*.png"))
    assert blocks(ROOT / "docs/tutorial.md", "text")[0] in done.stderr
