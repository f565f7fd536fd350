"""Starts and stops the server. It takes over the process: its environment and its signals."""

from __future__ import annotations

import os
import signal
import socket
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import NoReturn

import ptok

_HOST = "127.0.0.1"


def serve(name: str, port: int, weights: str, download: bool) -> NoReturn:
    if not find_spec("gradio"):
        raise ptok.InputError("`ptok serve` needs gradio: pip install 'perception-tokens[serve]'")
    with _listen(port) as listener:  # first, since a model takes long to load
        run = _load(name, weights, download)
        with tempfile.TemporaryDirectory(prefix="ptok-serve-") as scratch:
            _keep_within(Path(scratch).resolve())
            with suppress(KeyboardInterrupt):
                _answer_until_stopped(run, name, listener)
    # A reply may be under way. It must not write pictures anew, and torch would abort a usual exit.
    os._exit(0)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise ptok.InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port; 0 takes a free one."
        ) from None


def _load(name: str, weights: str, download: bool) -> ptok.Run:
    # The hub's client asks for newer versions even of a model that it has on disk.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if not download:
        os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        run = ptok.load(name, weights)
        _ = run.model  # now, so that a fault shows here and not at the first question
    except ptok.InputError as error:
        if download or "within reach" not in str(error):
            raise
        raise ptok.InputError(f"{error} The hub is only asked with --download.") from None
    return run


def _keep_within(scratch: Path) -> None:
    """Send uploads, and all that is made from them, to a folder that ends with the server."""
    # These are meant for other apps. They can open folders to the page, or turn on a code editor.
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]
    os.environ.update(
        GRADIO_ANALYTICS_ENABLED="False",
        GRADIO_RUN_HISTORY="False",  # it would keep the questions in the browser
        GRADIO_TEMP_DIR=str(scratch / "pictures"),
        GRADIO_EXAMPLES_CACHE=str(scratch / "examples"),
        PTOK_CACHE=str(scratch / "cache"),
    )


def _answer_until_stopped(run: ptok.Run, name: str, listener: socket.socket) -> None:
    # gradio reads the environment as it is imported.
    import fastapi
    import gradio as gr
    import uvicorn

    from ptok_serve.guard import guard
    from ptok_serve.page import CSS, THEME, build

    app = fastapi.FastAPI(openapi_url=None)
    app.middleware("http")(guard)
    gr.mount_gradio_app(
        app, build(run, name), "", theme=THEME, css=CSS, footer_links=[], ssr_mode=False
    )
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    # An open page never ends its requests, so uvicorn's own shutdown would wait for it.
    thread = Thread(target=server.run, args=([listener.dup()],), daemon=True)
    for stop in signal.Signals:
        if (
            stop.name in ("SIGINT", "SIGTERM", "SIGHUP")
            and signal.getsignal(stop) != signal.SIG_IGN
        ):
            signal.signal(stop, signal.default_int_handler)
    thread.start()
    print(f"Open http://{_HOST}:{listener.getsockname()[1]}/ (Ctrl-C stops)", flush=True)
    thread.join()
    raise RuntimeError("The web server ended by itself.")
