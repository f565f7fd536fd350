"""`ptok serve`, as a process of its own, with the page in headless Chromium."""

import io
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import ndimage

import ptok
from ptok_serve.board import Board
from support import noise, png, refused, save_rotated

MARKUP = '<img src="x" id="made"> <b>b</b> **c** [d](e) $$f$$ {g} ${1+1} {{h}} <DEPTH_3> <image>'

# The real command. It is kept from the network, and what it gives the model is saved. A tiny
# model cannot write markup, so a reply to markup is made to repeat it.
WATCHED = """
import dataclasses, sys

def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event, args, file=open("reached.txt", "a"), flush=True)
        raise OSError("no network")

sys.addaudithook(watch)
import ptok, ptok.cli

def load(*args, load=ptok.load):
    run = load(*args)
    def ask(pictures, question, ask=run.ask, **options):
        for n, picture in enumerate(pictures):
            picture.load().save(f"given-{n}.png")
        found = ask(pictures, question, **options)
        repeated = dataclasses.replace(found, answer=question, text=question)
        return repeated if "<b>" in question else found
    run.ask = ask
    return run

ptok.load = load
ptok.cli.main()
"""


@contextmanager
def serving(run, folder):
    (folder / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(folder / "tmp"), "PTOK_CACHE": str(folder / "cache")}
    # Settings that a user may have for other apps.
    env |= {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ALLOWED_PATHS": str(folder)}
    env |= {"GRADIO_ANALYTICS_ENABLED": "True", "GRADIO_TEMP_DIR": str(folder / "gradio")}
    command = [sys.executable, "-c", WATCHED, "serve", str(run), "--port", "0"]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as child:
        try:
            url = re.search(r"http://\S+", child.stdout.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield SimpleNamespace(url=url, folder=folder, process=child, client=client)
        finally:
            child.terminate()
    reached = folder / "reached.txt"
    assert not reached.exists(), reached.read_text()


@pytest.fixture(scope="module")
def server(finished, tmp_path_factory):
    with serving(finished.folder.path, tmp_path_factory.mktemp("server")) as found:
        yield found


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        quiet = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@contextmanager
def opened(browser, url):
    """A page that must ask for nothing beyond its own address."""
    beyond = []

    def abort(route):
        beyond.append(route.request.url)
        route.abort()

    with browser.new_context(viewport={"width": 1280, "height": 1000}) as context:
        context.route(re.compile(f"^(?!{re.escape(url)})"), abort)
        page = context.new_page()
        # The page's policy stops a request before it is routed, and says so here.
        page.on("console", lambda m: "Security Policy" in m.text and beyond.append(m.text))
        page.goto(url)
        yield page
    assert beyond == []


@pytest.fixture
def page(browser, server):
    with opened(browser, server.url) as page:
        yield page


def upload(page, *files):
    page.locator("input[type=file]").first.set_input_files(files)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@contextmanager
def redrawing(picture):
    before = picture.get_attribute("src")
    yield
    expect(picture).not_to_have_attribute("src", before)


def click(picture, x, y):
    """At shares of the photo, which is centred in its element."""
    picture.evaluate("image => image.decode()")
    natural = np.array(picture.evaluate("image => [image.naturalWidth, image.naturalHeight]"))
    box = np.array([picture.bounding_box()[side] for side in ("width", "height")])
    left, top = box / 2 + (np.array([x, y]) - 0.5) * natural * min(1, *(box / natural))
    with redrawing(picture):
        picture.click(position={"x": left, "y": top})


def shown(server, picture):
    return Image.open(io.BytesIO(server.client.get(picture.get_attribute("src")).content))


def rings(image):
    """The centres of the red rings as shares, from the top down."""
    pixels = np.asarray(image.convert("RGB")).astype(int)
    found, count = ndimage.label(pixels[..., 0] - pixels[..., 1] > 128)
    centres = ndimage.center_of_mass(found > 0, found, range(1, count + 1))
    return np.reshape(centres, (-1, 2))[:, ::-1] / image.size


def test_markers_land_where_clicked_and_thoughts_are_shown(page, server, tmp_path):
    tall, wide = Image.new("RGB", (150, 300), "grey"), Image.new("RGB", (1000, 400), "grey")
    tall.paste("blue", (0, 0, 30, 30))
    save_rotated(tall, tmp_path / "phone.png", 6)
    wide.save(tmp_path / "wide.png")
    upload(page, tmp_path / "phone.png")
    first, second = (page.locator(".picture img").nth(n) for n in range(2))
    upright = shown(server, first)
    assert (upright.height / upright.width, upright.getpixel((5, 5))) == (2, (0, 0, 255))

    points = [(0.8, 0.25), (0.2, 0.7)]
    for point in points:
        click(first, *point)
    upload(page, tmp_path / "wide.png")  # the first keeps its markers
    click(second, 0.9, 0.3)
    click(second, 0.1, 0.8)
    with redrawing(second):
        press(page, "Undo")
    np.testing.assert_allclose(rings(shown(server, first)), points, atol=0.01)
    np.testing.assert_allclose(rings(shown(server, second)), [(0.9, 0.3)], atol=0.01)

    press(page, "Estimate the depth map.")
    expect(page.get_by_label("Question")).to_have_value("Estimate the depth map.")
    expect(page.get_by_label("Mode")).to_have_value("atomic")
    page.get_by_label("Think with").click()
    page.get_by_role("option", name="depth").click()
    press(page, "Ask")
    expect(page.get_by_label("Reasoning")).to_have_value(re.compile("^<DEPTH_START><DEPTH_"))
    expect(page.locator("#thoughts")).to_contain_text("depth")
    expect(page.locator("#thoughts img").first).to_have_js_property("naturalWidth", 768)
    given = Image.open(server.folder / "given-0.png")
    assert given.size == (336, 336)
    np.testing.assert_allclose(rings(given), points, atol=0.01)

    with redrawing(first):
        press(page, "Clear markers")
    assert shown(server, first).tobytes() == upright.tobytes()

    page.get_by_label("Remove this file").last.click()
    expect(second).to_have_count(0)
    click(first, 0.5, 0.5)
    with redrawing(first):
        press(page, "Undo")
    assert shown(server, first).tobytes() == upright.tobytes()


def test_bad_input_is_told_and_markup_stays_text(page, tmp_path):
    press(page, "Ask")
    expect(page.get_by_text("Add a picture first.")).to_be_visible()
    (tmp_path / "notes.png").write_text("not a picture")
    noise(40, 30).save(tmp_path / "photo.png")
    upload(page, tmp_path / "notes.png", tmp_path / "photo.png")
    expect(page.get_by_text("notes.png is not an image")).to_be_visible()
    expect(page.locator(".picture img")).to_have_count(1)
    press(page, "Ask")
    expect(page.get_by_text("The question is empty.")).to_be_visible()

    page.get_by_label("Question").fill(MARKUP)
    press(page, "Ask")
    for label in ("Question", "Answer", "Reasoning"):
        expect(page.get_by_label(label)).to_have_value(MARKUP)
    page.get_by_label("Question").fill(MARKUP * 50)  # too long, and the message quotes it
    press(page, "Ask")
    expect(page.get_by_text(f"The question '{MARKUP[:40]}' has")).to_be_visible()
    expect(page.locator("#made")).to_have_count(0)


def test_a_base_model_is_served_and_uploads_end_with_the_server(browser, tiny, tmp_path):
    def files():
        return {path for path in tmp_path.rglob("*") if path.is_file()}

    photo = {"name": "photo.png", "mimeType": "image/png", "buffer": png(noise(40, 30))}
    with serving(tiny, tmp_path) as server, opened(browser, server.url) as page:
        upload(page, photo)
        click(page.locator(".picture img"), 0.5, 0.5)
        page.get_by_label("Question").fill("What is at A?")
        press(page, "Ask")
        expect(page.get_by_label("Answer")).not_to_have_value("")
        assert photo["buffer"] in {path.read_bytes() for path in files()}
        server.process.terminate()  # with the page still open
        assert server.process.wait() == 0
    assert files() == {tmp_path / "given-0.png"}


def test_it_listens_on_loopback_alone(server):
    process = psutil.Process(server.process.pid)
    listening = {each.laddr for each in process.net_connections() if each.status == "LISTEN"}
    assert listening == {("127.0.0.1", httpx.URL(server.url).port)}
    assert process.children() == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_are_refused(server, headers):
    assert server.client.get("/config", headers=headers).status_code == 403
    sent = server.client.post("/gradio_api/upload", files={"files": b"x"}, headers=headers)
    assert sent.status_code == 403


def test_the_page_cannot_be_framed(server):
    assert "frame-ancestors 'none'" in server.client.get("/").headers["Content-Security-Policy"]


def test_only_uploads_can_be_read(server):
    client, private = server.client, server.folder / "private.txt"
    private.write_text("private")
    (uploaded,) = client.post("/gradio_api/upload", files={"files": b"mine"}).json()
    assert client.get(f"/gradio_api/file={uploaded}").text == "mine"
    assert client.get(f"/gradio_api/file={private}").status_code == 403
    assert client.get(f"/gradio_api/file={server.url}config").status_code == 404

    def offer(path):
        file = {"path": str(path), "meta": {"_type": "gradio.FileData"}}
        event = {"data": [None, [file]], "fn_index": 0, "session_hash": "test"}
        return client.post("/gradio_api/queue/join", json=event)

    assert offer(f"{server.url}config").status_code == 400
    offer(private)
    assert "not uploaded by a user" in client.get("/gradio_api/queue/data?session_hash=test").text


def test_markers_are_drawn_as_the_task_drew_them():
    task = ptok.create("task", {"type": "relative-depth", "size": 200})
    photo, depth = ptok.Picture.of(noise(90, 60)), np.tile(np.linspace(0, 1, 90), (60, 1))
    record = ptok.Record("photo", (photo,), {"depth": ptok.Lazy.of(depth)})
    *_, example = task.examples([record], np.random.default_rng(0), True)
    board = Board((photo,), tuple((photo.key, x, y) for x, y in example.facts))
    assert board.marked(task) == list(example.pictures)
    assert board.cleared().marked(task) == [photo]
    assert board.marked(ptok.create("task", {"type": "counting"}))[0].size == (336, 336)
    assert board.holding([]).holding([photo]).markers == ()
    with pytest.raises(ptok.InputError, match="at most 26"):
        task.mark(photo, [(0.5, 0.5)] * 27)


@pytest.mark.parametrize("corner", [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_a_marker_in_a_corner_keeps_its_whole_letter(corner):
    task = ptok.create("task", {"type": "relative-depth"})
    grey = ptok.Picture.of(Image.new("RGB", (50, 50), "grey"))
    black = [
        (np.asarray(task.mark(grey, [p]).load()) == 0).all(2).sum() for p in (corner, (0.5, 0.5))
    ]
    assert black[0] == black[1] > 0


@mock.patch.dict(os.environ)
def test_the_command_refuses_with_one_message(finished, tmp_path):
    run = finished.folder.path
    assert "not a run folder" in refused("serve", tmp_path, "--port", 0)
    assert "ema" in refused("serve", run, "--port", 0, "--weights", "ema")
    with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):  # it is imported already
        assert "--download" in refused("serve", "nobody/no-model", "--port", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refused("serve", run, "--port", taken.getsockname()[1])
    with mock.patch.dict(sys.modules, gradio=None):
        assert "perception-tokens[serve]" in refused("serve", run)


def test_help_is_light():
    command = [sys.executable, "-X", "importtime", "-m", "ptok", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "serve" in done.stdout
    assert not re.search(r"\| +(gradio|torch|huggingface_hub)$", done.stderr, re.MULTILINE)
