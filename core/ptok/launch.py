"""Starts one process for each device of this machine, as torchrun would, and speaks for them."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import torch

from ptok.errors import InputError, Stopped, explained
from ptok.files import read_json, write_json
from ptok.plugin_files import use_plugin
from ptok.registry import plugins
from ptok.signals import handling_stops


def launch(config: dict[str, Any], out: Path, count: int) -> None:
    """Train, and raise here what the ranks raise."""
    if 0 < (visible := torch.cuda.device_count()) < count:
        raise InputError(f"train.devices is {count}, but only {visible} GPUs are visible.")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"OMP_NUM_THREADS": max(1, (os.cpu_count() or 1) // count), **os.environ}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    shared |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    with tempfile.TemporaryDirectory() as scratch:
        write_json(Path(scratch, "job.json"), {"config": config, "files": plugins().files})
        workers = [
            subprocess.Popen(
                [sys.executable, "-m", "ptok.launch", scratch, str(out)],
                env={k: str(v) for k, v in (shared | {"RANK": n, "LOCAL_RANK": n}).items()},
                stdin=subprocess.PIPE,  # closes when this process ends, however it does
                start_new_session=True,  # so that Ctrl-C reaches them once, through this process
            )
            for n in range(count)
        ]
        codes = _wait(workers)
        for file in sorted(Path(scratch).glob("ended-*")):
            message, number = json.loads(file.read_text())
            raise Stopped(message, number) if number else InputError(message)
    if -signal.SIGKILL in codes:
        raise InputError(
            "A rank was killed, most likely for lack of memory. Checkpoints are intact."
        )
    if stops := [-code for code in codes if code in (-signal.SIGINT, -signal.SIGTERM)]:
        raise Stopped("Stopped. The same command resumes.", stops[0])
    if any(codes):
        raise RuntimeError(f"A rank failed; its error is above. Exit codes: {codes}")


def _wait(workers: list[subprocess.Popen]) -> list[int]:
    """Until all are done, or one fails. Gives the exit codes of those that ended by themselves."""

    def forward(number: int) -> None:
        for worker in workers:
            worker.send_signal(number)

    try:
        with handling_stops(forward):
            while True:
                codes = [code for worker in workers if (code := worker.poll()) is not None]
                if any(codes) or len(codes) == len(workers):
                    return codes
                time.sleep(0.05)
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


def _work(scratch: Path, out: str) -> None:
    def end_with_the_launcher() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=end_with_the_launcher, daemon=True).start()
    from ptok.training import train

    code = 0
    try:
        with explained():
            job = read_json(scratch / "job.json")
            for file, sha256 in job["files"].items():
                use_plugin(file, sha256)
            train(job["config"], out=out)
    except (InputError, Stopped) as error:
        ending = [str(error), getattr(error, "signal", 0)]
        write_json(scratch / f"ended-{os.environ['RANK']}", ending)
        code = 2
    sys.stdout.flush()
    os._exit(code)  # all is written, and shutting the ranks' connections down can only fail or wait


if __name__ == "__main__":
    _work(Path(sys.argv[1]), sys.argv[2])
