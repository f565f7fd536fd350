import numpy as np
import pytest
import torch

import ptok

DEPTH = ptok.create("representation", {"type": "depth"})


def maps(count, seed):
    rng = np.random.default_rng(seed)
    return [DEPTH.sample(rng) for _ in range(count)]


@pytest.fixture(scope="module")
def fitted():
    vq = ptok.GridVQ(ptok.GridVQOptions(fit_steps=250, width=16))
    vq.fit([ptok.Lazy.of(value) for value in maps(200, 0)], seed=0)
    return vq


def test_a_fit_keeps_its_codes_alive_and_rebuilds_unseen_maps(fitted):
    unseen = maps(100, 1)
    codes = fitted.encode(unseen)
    assert np.shape(codes) == (100, 100)
    assert len(np.unique(codes)) >= 0.9 * 128 and fitted.statistics()["codes_used"] >= 0.9
    rebuilt = fitted.decode(codes)
    assert rebuilt[0].shape == (320, 320)
    error = np.mean([DEPTH.distance(a, b) for a, b in zip(rebuilt, unseen, strict=True)])
    assert error < 0.05 * np.var(unseen)


def test_encoding_changes_no_buffer_and_calls_no_collective(fitted, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "all_reduce", None)
    before = {name: tensor.clone() for name, tensor in fitted.network.state_dict().items()}
    together = fitted.encode(maps(5, 2))
    assert together == [fitted.encode([value])[0] for value in maps(5, 2)]
    torch.testing.assert_close(dict(fitted.network.state_dict()), before, atol=0, rtol=0)


def test_soft_targets_peak_at_their_code(fitted):
    soft = fitted.soft_targets(torch.arange(128))
    assert soft.argmax(1).tolist() == list(range(128))
    torch.testing.assert_close(soft.sum(1), torch.ones(128))


def test_the_greedy_code_is_the_one_with_the_least_expected_error(fitted):
    far, near = (fitted.encode([np.full((8, 8), level)])[0][0] for level in (0.2, 0.8))
    probabilities = torch.zeros(1, 128)
    probabilities[0, [far, near]] = torch.tensor([0.55, 0.45])
    chosen = int(fitted.merit(probabilities).argmax())
    assert fitted.decode([[chosen] * 100])[0].mean() == pytest.approx(0.47, abs=0.06)


def test_a_hole_does_not_become_near(fitted):
    far = np.full((64, 64), 0.1, np.float32)
    holed = far.copy()
    holed[10:40, 10:40] = np.nan
    assert fitted.encode([holed]) == fitted.encode([far])


def test_three_channels_fit_save_and_load(tmp_path):
    vq = ptok.GridVQ(ptok.GridVQOptions(codes=8, grid=2, size=16, width=8, fit_steps=5), channels=3)
    values = [np.dstack(maps(3, seed)) for seed in range(6)]
    vq.fit([ptok.Lazy.of(value) for value in values], seed=0)
    vq.save(tmp_path)
    loaded = ptok.GridVQ(ptok.GridVQOptions(), channels=3)
    loaded.load(tmp_path)
    codes = vq.encode(values)
    assert loaded.encode(values) == codes
    assert np.array_equal(loaded.decode(codes), vq.decode(codes))
    assert loaded.decode(codes)[0].shape == (16, 16, 3)
    with pytest.raises(ptok.InputError, match="1 channel"):
        ptok.GridVQ(ptok.GridVQOptions()).load(tmp_path)


def test_a_fit_reaches_values_that_do_not_fit_in_memory(monkeypatch):
    monkeypatch.setattr("ptok.grid_vq._POOL_BYTES", 4 * 16 * 16 * 4)
    loaded = []
    values = [ptok.Lazy(str(n), lambda n=n: loaded.append(n) or maps(1, n)[0]) for n in range(12)]
    ptok.GridVQ(ptok.GridVQOptions(grid=2, width=8, fit_steps=12, fit_batch=4)).fit(values, seed=0)
    assert sorted(loaded) == list(range(12))
