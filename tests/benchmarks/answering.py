"""ptok's side of the decoding and evaluation benchmarks. Usage: answering.py JOB ARM"""

import json
import sys
from pathlib import Path

from harness import card_memory, now

import ptok


def codes(job, batch):
    """Each round has new pictures, so their features are not yet cached. The first is not timed."""
    settings = [f"eval.batch_size={batch}", f"eval.compile={job['compile']}"]
    run, times = ptok.load(job["run"], overrides=settings), []
    for number in range(job["rounds"] + 1):
        pictures = map(ptok.Picture.of, job["images"][number * batch :][:batch])
        examples = [ptok.Example("", "atomic", (each, job["question"])) for each in pictures]
        replies = run.generate(examples, [run.request(e, 101, opening="depth") for e in examples])
        assert all(len(reply.spans[0].codes) == 100 for reply in replies)
        times.append(now())
    return {"rate": batch * job["rounds"] / (times[-1] - times[0])}


def benchmark(job):
    settings = ["eval.untrained=false", f"tasks.0.modes={job['modes']}"]
    run = ptok.load(job["run"], overrides=settings)
    run.model.eval()
    started = now()
    results = ptok.evaluate(run, job["benchmark"], keep_seen=True)
    seconds, rows = now() - started, Path(results["report"]).with_name("predictions.jsonl").open()
    spans = sum("<DEPTH_END>" in json.loads(row)["output"] for row in rows)
    return {"rate": results["n"] / seconds, "with_a_span": spans / results["n"]}


if __name__ == "__main__":
    job, arm = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
    found = benchmark(job) if arm == "benchmark" else codes(job, int(arm))
    print(json.dumps(found | card_memory()))
