import os
from contextlib import nullcontext

import pytest
import torch

import ptok
from pretend_gpu import pretend_gpu
from ptok_bagel.tiny import save_random_bagel
from ptok_vlms.tiny import FAMILIES, save_tiny_model
from support import REAL_MODEL, rooms_config, save_autoencoder, save_views


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["PTOK_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["USE_HUB_KERNELS"] = "0"  # the plain references need no network on a GPU either


def pytest_addoption(parser):
    parser.addoption("--pretend-gpu", action="store_true", help="take the CUDA branches on the CPU")


@pytest.fixture(scope="session", autouse=True)
def device(request, private_cache):
    torch.backends.cudnn.allow_tf32 = False  # or fp32 would not meet the references' tolerances
    with pretend_gpu() if request.config.getoption("--pretend-gpu") else nullcontext():
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    """With a context that holds the system prompts, letter by letter."""
    return save_tiny_model(tmp_path_factory.mktemp("roomy"), max_position_embeddings=1024)


@pytest.fixture(scope="session", params=FAMILIES)
def family(request, tmp_path_factory):
    """A tiny model of each family. Half of them tie their embedding and head."""
    tied = FAMILIES.index(request.param) % 2 == 0
    return save_tiny_model(tmp_path_factory.mktemp("family"), request.param, tied)


@pytest.fixture(scope="session")
def real():
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(REAL_MODEL, "model.safetensors")
    except Exception as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")
    return REAL_MODEL


@pytest.fixture(scope="session")
def finished(tiny, tmp_path_factory):
    """A short run of both token types."""
    return ptok.train(rooms_config(tiny), out=tmp_path_factory.mktemp("runs") / "finished")


@pytest.fixture
def install():
    """Register parts for one test, as a plugin would."""
    names = []

    def add(*parts, name="test-plugin"):
        class Plugin:
            @ptok.hookimpl
            def ptok_register(self, registry):
                for part in parts:
                    registry.add(*part)

        names.append(name)
        ptok.plugins().register(Plugin(), name, f"{name}-dist")

    yield add
    for name in names:
        ptok.plugins().unregister(name)


@pytest.fixture(scope="session")
def bagel(tmp_path_factory):
    return save_random_bagel(tmp_path_factory.mktemp("bagel"))


@pytest.fixture(scope="session")
def autoencoder(tmp_path_factory):
    return save_autoencoder(tmp_path_factory.mktemp("autoencoder"))


@pytest.fixture(scope="session")
def views(tmp_path_factory):
    return save_views(tmp_path_factory.mktemp("views"))
