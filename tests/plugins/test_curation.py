"""Against a mock of a chat server, on this machine's loopback."""

import json
import re
import threading
import uuid
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import transformers
from PIL import Image

import ptok
from ptok.dataset import Dataset
from ptok.job import Job
from ptok_curation.paths import straightened
from ptok_vlms.tiny import save_tiny_model
from support import noise, refused, run, spatial_config


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        parts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0][
            "content"
        ]
        text = "".join(part.get("text", "<picture>") for part in parts)
        self.server.requests.append((text, self.headers["Authorization"]))
        reply = self.server.answer(text)
        status = reply if isinstance(reply, int) else 200
        body = {"choices": [{"message": {"content": reply}}], "sent": self.headers["Authorization"]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{made.server_port}/v1"
        made.requests, made.spec = (
            [],
            {"type": "openai", "model": uuid.uuid4().hex, "base_url": address},
        )
        yield made
        made.shutdown()


def model(server, **options):
    return ptok.create("language-model", server.spec | options)


@pytest.mark.parametrize(
    ("replies", "wanted"),
    [(["Yes.", "yes"], True), (["No", "?"], False), (["yes", "No.", "Yes"], True)],
)
def test_a_vote_stops_once_it_is_decided_and_is_cached(server, replies, wanted):
    server.answer = lambda _, left=iter(replies): next(left)  # noqa: B008
    assert [model(server).agrees(["So?"]) for _ in range(2)] == [wanted] * 2
    assert len(server.requests) == len(replies)


def test_requests_are_concurrent_and_retried(server):
    together, failed = threading.Barrier(4, timeout=30), set()

    def answer(text):
        if text not in failed:
            failed.add(text)
            together.wait()
            return 429
        return text.upper()

    server.answer, asker = answer, model(server, concurrency=4)
    assert asker.map(lambda text: asker.reply([text]), list("abcd"), "") == list("ABCD")


def test_a_key_goes_only_where_it_is_named_and_is_never_shown(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret-one")
    monkeypatch.setenv("OTHER_KEY", "secret-two")
    server.answer = lambda _: 401
    for options in (
        {},
        {"key_variable": "OTHER_KEY"},
        {"api_key": "secret-3"},
        {"base_url": "http://a:secret-4@127.0.0.1"},
    ):
        with pytest.raises(ptok.InputError) as caught:
            model(server, **options).reply(["Hi"])
        assert "secret" not in str(caught.value)
    assert [key for _, key in server.requests] == ["Bearer no-key", "Bearer secret-two"]


def test_written_thoughts_are_checked_and_no_key_reaches_the_run(
    server, roomy, tmp_path, monkeypatch
):
    monkeypatch.setenv("OTHER_KEY", "secret-two")
    seen = Counter()

    def answer(text):
        letter = re.search(r"The answer is (\w)", text)[1]
        seen[text] += 1
        if "closer or further" in text:
            return f"The hidden notes say so. The answer is {letter}."
        return (
            f"It is plain. The answer is {letter if seen[text] % 2 == 0 else 'AB'[letter == 'A']}."
        )

    server.answer = answer
    writer = server.spec | {"key_variable": "OTHER_KEY", "concurrency": 1}
    config = spatial_config(
        roomy, "perspective-taking", {"type": "depth-vqvae"}, training="text-cot", writer=writer
    )
    assert ptok.check(config)["estimated"] and not server.requests
    ptok.train(config, out=tmp_path)
    assert all(text.count("<picture>") == 2 for text, _ in server.requests)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    (examples,) = Dataset(Job(config)).training().values()
    for example in examples:
        wanted = (
            "From the X"
            if "closer or further" in example.question
            else f"It is plain. The answer is {example.answer}"
        )
        assert example.response[0].startswith(f"<think>{wanted}")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (None, None),
        ("blind", "not seen"),
        ("sees all", "distractor"),
        ("wrong", "wrongly"),
        ("clever", "without it"),
    ],
)
def test_tifa_drops_each_kind_of_bad_question(server, roomy, fault, cause, capsys):
    job = Job(spatial_config(roomy, "path-tracing", {"type": "depth-vqvae"}))
    (question, *_) = job.tasks[0].questions(
        job.sources["rooms"].records(), np.random.default_rng(0)
    )
    wrong = "AB"[question.answer == "A"]

    def answer(text):
        if "visible" in text:
            return (
                "yes"
                if fault == "sees all" or (fault != "blind" and question.shown[0] in text)
                else "no"
            )
        knows = fault != "wrong" if "view in question" in text else fault == "clever"
        return question.answer if knows else wrong

    server.answer = answer
    task = ptok.create(
        "task", {"type": "path-tracing", "training": "label-only", "judge": server.spec}
    )
    task.bind({})
    task.questions = lambda *_: [question]
    assert bool(list(task.examples([], None, True))) == (fault is None)
    assert cause is None or cause in capsys.readouterr().err


def test_camera_motion_becomes_rows_to_imagine(server, tmp_path):
    for name in "ab":
        noise(20, 20, ord(name)).save(tmp_path / f"{name}.png")
    answers = ["To the left.", "It cannot be determined.", "Hard to say."]
    rows = [
        {"images": ["a.png", "b.png"], "question": "Where is the first camera?", "answer": a}
        for a in answers
    ]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    server.answer = lambda text: (
        "Reversed.\n**Generate the view from the right.**"
        if "Generate" in text
        else "No"
        if "Hard" in text
        else "Yes"
    )
    command = [
        "curate-motion",
        tmp_path / "rows.jsonl",
        "--out",
        tmp_path / "out/rows.jsonl",
        "--model",
        json.dumps(server.spec),
    ]
    found = json.loads(run(*command, "--json").stdout)
    assert (found["kept"], found["uncertain"]) == (1, 2) and "in use" in refused(*command)
    (record,) = ptok.create("source", {"type": "imagined", "file": tmp_path / "out"}).records()
    (row,) = record.values["questions"].load()
    assert row["prompt"] == (
        ptok.Picture.of(tmp_path / "a.png"),
        "Generate the view from the right.",
    )
    assert (row["view"], row["answer"]) == (ptok.Picture.of(tmp_path / "b.png"), None)


def floor_plan():
    image = Image.new("RGB", (200, 100), "white")
    image.paste("black", (0, 0, 200, 20))
    return image


def test_the_geometric_filters():
    def result(*points):
        return straightened(np.array(points), floor_plan())

    np.testing.assert_allclose(
        result((-1, 0.5), (0.05, 0.9), (1, 0.5)), [(0, 0.5), (0.2, 0.5), (1, 0.5)]
    )
    assert result((0.5, 0.5), (0.55, 0.5), (0.64, 0.5)) == "too_short"
    assert result((0.5, 0), (0.5, 0.4), (0.5, 0.8)) == "off_the_floor"


def test_proposed_paths_give_eight_questions_each(server, tmp_path):
    (tmp_path / "plans").mkdir()
    floor_plan().save(tmp_path / "plans/flat.png")
    paths = [{"start": [0.1, y], "middle": [0.5, y], "end": [0.9, y]} for y in (0.6, 0.1)]
    sides = {"middle": None, "left": ["Sofa", "bed", "ghost"], "right": ["desk", "piano"]}

    def answer(text):
        if "JSON" in text:
            return f"```json\n{json.dumps({'paths': paths} if 'Propose' in text else sides)}\n```"
        return "no" if "ghost" in text else "yes"

    server.answer = answer
    done = run(
        "curate-paths",
        tmp_path / "plans",
        "--out",
        tmp_path / "out",
        "--model",
        json.dumps(server.spec),
        "--json",
    )
    assert json.loads(done.stdout) == {
        "folder": str(tmp_path / "out"),
        "questions": 8,
        "kept": 1,
        "off_the_floor": 1,
    }
    for row in map(json.loads, (tmp_path / "out/questions.jsonl").open()):
        starts_left = (
            Image.open(tmp_path / "out" / row["images"][0]).getpixel((18, 61))[0] < 200
        )  # green
        wanted = (
            {"sofa", "bed"} if starts_left == ("left" in row["question"]) else {"desk", "piano"}
        )
        assert set(row["choices"]) & wanted == {row["choices"]["ABCD".index(row["answer"])]}


def test_a_local_model_replies_as_generate_does(tmp_path):
    tiny = save_tiny_model(tmp_path, "llava")
    local, image = (
        ptok.create("language-model", {"type": "local", "model": tiny, "max_tokens": 5}),
        noise(20, 20),
    )
    turn = {
        "role": "user",
        "content": [{"type": "image", "image": image}, {"type": "text", "text": "Hi"}],
    }
    piped = transformers.pipeline("image-text-to-text", tiny)(
        text=[turn], max_new_tokens=5, return_full_text=False, generate_kwargs={"do_sample": False}
    )
    replies = [local.reply([ptok.Picture.of(image), "Hi"], attempt) for attempt in range(3)]
    assert replies[0] == piped[0]["generated_text"] and len(set(replies)) > 1
