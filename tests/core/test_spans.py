import json
import re

import numpy as np
from PIL import Image

import ptok
from support import refused, rooms_config, run


def test_fit_encode_and_decode_a_depth_map(tmp_path):
    config = rooms_config("a-model-that-is-never-opened")
    config["tokens"]["depth"] |= {"grid": 5, "fit_steps": 200}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    fit = ["fit", tmp_path / "config.yaml", "depth", "--out", tmp_path / "vq"]
    assert json.loads(run(*fit, "--json").stdout)["codes_used"] >= 0.9
    assert "in use" in refused(*fit)
    assert "nothing to fit" in refused(*fit[:2], "boxes", *fit[3:])

    ramp = np.linspace(0, 255, 90).astype(np.uint8)[:, None].repeat(70, 1)
    Image.fromarray(ramp).save(tmp_path / "ramp.png")
    text = run("encode", tmp_path / "vq", tmp_path / "ramp.png", tmp_path / "ramp.png").stdout
    assert text.count("<DEPTH_START>") == len(text.splitlines()) == 2
    run("decode", tmp_path / "vq", "-", "--out", tmp_path / "out", stdin=text + "\r\n")
    values = np.load(tmp_path / "out" / "1.npy")
    assert np.abs(values - np.linspace(0, 1, 320)[:, None]).mean() < 0.08
    np.testing.assert_allclose(Image.open(tmp_path / "out" / "1.png"), values * 255, atol=0.51)


def test_boxes_round_trip_and_bad_spans_are_named(tmp_path):
    (tmp_path / "none.json").write_text("[]")
    (tmp_path / "one.json").write_text("[[0.1, 0.2, 0.5, 0.9]]")
    spans = tmp_path / "spans.txt"
    spans.write_text(
        run("encode", "box-pixels", tmp_path / "none.json", tmp_path / "one.json").stdout
    )
    decode = ["decode", "box-pixels", spans, "--out", tmp_path / "out"]
    run(*decode)
    assert np.load(tmp_path / "out" / "0.npy").shape == (0, 4)
    np.testing.assert_allclose(
        np.load(tmp_path / "out" / "1.npy"), [[0.1, 0.2, 0.5, 0.9]], atol=1 / 336
    )

    spans.write_text("<PIXEL_1><PIXEL_2>\n<DEPTH_3>\n(1, 2, 3, 4)\n")
    message = refused(*decode)
    assert all(words in message for words in ("has 2 codes", "Span 1 does not", "holds no span"))
    assert "not a saved tokenizer" in refused("encode", tmp_path / "out", spans)


def test_digits_and_pixels_give_the_same_boxes(tmp_path):
    (tmp_path / "two.json").write_text("[[0.5, 0.5, 1, 1], [0.1, 0.2, 0.5, 0.9]]")
    (digits,), (pixels,) = (
        ptok.encode(t, [tmp_path / "two.json"]) for t in ("box-digits", "box-pixels")
    )
    assert digits == "(33,67,168,302) (168,168,335,335)" == re.sub("<PIXEL_|>", "", pixels)
    for name, text in (("digits", digits), ("pixels", pixels)):
        ptok.decode(f"box-{name}", [text], tmp_path / name)
    assert np.array_equal(*(np.load(tmp_path / name / "0.npy") for name in ("digits", "pixels")))
