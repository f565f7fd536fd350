import argparse
import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import ptok
from benchmarks.depth_tokenizer import measure
from ptok_depth.paper import PaperNetwork
from ptok_depth.tokens import SHIPPED
from support import SHARED, needs_shared, refused, rooms_config, run

GOLDEN = SHARED / "golden/ait"
DEPTH = ptok.create("representation", {"type": "depth"})


def codes_of(token, *files):
    lines = run("encode", token, *files).stdout.splitlines()
    return [list(map(int, re.findall(r"\d+", line))) for line in lines]


@needs_shared
@pytest.mark.parametrize("token", [GOLDEN, GOLDEN / "vae-final.pt"])
def test_the_golden_codes_and_map_match(token):
    case = load_file(GOLDEN / "case.safetensors")
    found = codes_of(token, GOLDEN / "input.png", GOLDEN / "odd_size.png")
    assert found == [case[name].flatten().tolist() for name in ("codes", "odd_size_codes")]
    vq = ptok.create("token", {"type": "depth-vqvae"}).tokenizer
    vq.load(token)
    torch.testing.assert_close(
        vq.rebuild(case["codes"].flatten(1)), case["decoded"], atol=1e-4, rtol=1e-4
    )


def test_a_checkpoint_in_the_papers_format_trains_and_stays_with_the_run(tiny, tmp_path):
    torch.manual_seed(0)
    weights = {
        f"module.{k}": v for k, v in PaperNetwork(12, 2, 6).state_dict().items() if "coder." in k
    }
    torch.save(
        {"weights": weights | {"module._vq_vae._embedding": torch.randn(12, 6) / 9}},
        tmp_path / "vae.pt",
    )
    Image.linear_gradient("L").save(tmp_path / "ramp.png")
    wanted = codes_of(tmp_path / "vae.pt", tmp_path / "ramp.png")
    config = rooms_config(tiny, tasks=[{"type": "relative-depth"}], eval={"limit": 0})
    config["tokens"] = {"depth": {"type": "depth-vqvae", "saved": str(tmp_path / "vae.pt")}}
    config["train"] |= {"max_steps": 1, "validate_every": 0}
    ptok.train(config, out=tmp_path / "run")

    torch.save({"weights": weights, "trainer": argparse.Namespace()}, tmp_path / "vae.pt")
    assert "never loaded" in refused("encode", tmp_path / "vae.pt", tmp_path / "ramp.png")
    torch.save({"weights": weights}, tmp_path / "vae.pt")
    assert "not a checkpoint of AURORA" in refused(
        "encode", tmp_path / "vae.pt", tmp_path / "ramp.png"
    )
    assert codes_of(tmp_path / "run/tokenizers/depth", tmp_path / "ramp.png") == wanted
    assert len(ptok.load(tmp_path / "run").model.vocabulary.ids) == 14


def test_the_papers_network_has_its_published_size():
    vq = ptok.create("token", {"type": "depth-vqvae", "network": "paper"}).tokenizer
    assert sum(p.numel() for p in vq.build().parameters()) == pytest.approx(7.7e6, rel=0.01)


def test_the_shipped_tokenizer_needs_no_fit(tiny, tmp_path):
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 5e6
    rooms = ptok.create("source", {"type": "rooms", "limit": 8, "size": 160}).records()
    maps = [record.values["depth"].load() for record in rooms]
    for number, depth in enumerate(maps):
        np.save(tmp_path / f"{number}.npy", depth)
    ptok.decode(
        "depth-vqvae", ptok.encode("depth-vqvae", sorted(tmp_path.iterdir())), tmp_path / "out"
    )
    errors = [
        DEPTH.distance(np.load(tmp_path / f"out/{n}.npy"), depth) for n, depth in enumerate(maps)
    ]
    assert np.mean(errors) < 0.1 * np.var(np.array(maps, float))

    config = rooms_config(
        tiny, tasks=[{"type": "relative-depth"}], tokens={"depth": {"type": "depth-vqvae"}}
    )
    to_fit = [
        ptok.check(config, o)["tokens"][0]["to_fit"]
        for o in ([], ["tokens.depth.fit_steps=9"], ["tokens.depth.codes=9"])
    ]
    assert to_fit == [False, True, True]


@needs_shared
def test_the_shipped_tokenizer_on_hardblink():
    found = measure(SHARED / "data/hardblink")
    assert found["share_of_pooling"] <= 0.38 and found["codes_used"] >= 0.9
    assert found["nearest_kept_on_those"] >= 0.96
