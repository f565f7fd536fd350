"""One rank of test_ranks.py. Its jobs share one launch, which takes longer than they do."""

import json
import os
import signal
import sys
from pathlib import Path

from torch.distributed.tensor import DTensor

import ptok
from ptok import sharding, trainer

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
update, deal, shard = trainer.Trainer._update, trainer.deal, sharding.shard
seen = {}


def watched_update(self, step, steps):
    layers = [p for layer in self.model.backbone.layers for p in layer.parameters()]
    held = sum((p.to_local() if isinstance(p, DTensor) else p).numel() for p in layers)
    facts["held"] = held / sum(p.numel() for p in layers)
    if step + 1 == job.get("stop") and rank == 1:  # one rank alone gets the signal
        os.kill(os.getpid(), signal.SIGTERM)
    return update(self, step, steps)


def watched_deal(sequences, parts):
    hands = deal(sequences, parts)
    facts["hands"].append([[any(b.picture for b in blocks) for blocks in hand] for hand in hands])
    return hands


def watched_shard(root, *arguments):
    facts["loaded"] = not any(p.is_meta for p in root.base.parameters())
    shard(root, *arguments)


trainer.Trainer._update, trainer.deal, sharding.shard = watched_update, watched_deal, watched_shard
for name, job in json.loads((folder / "jobs.json").read_text()).items():
    facts = seen[name] = {"hands": []}
    try:
        ptok.train(job["config"], out=folder / name)
    except (ptok.InputError, ptok.Stopped) as error:
        facts["error"] = str(error)
seen["eval"] = ptok.evaluate(folder / "fsdp-lora", ablate="all", out=folder / "eval")
(folder / f"seen-{rank}.json").write_text(json.dumps(seen))
