"""Train on rendered rooms, load the run, and ask about a room that it has never seen."""

import ptok

ptok.train(
    {
        "model": "HuggingFaceTB/SmolVLM-256M-Instruct",
        "tokens": {"boxes": {"type": "box-pixels"}},
        "data": {"rooms": {"type": "rooms", "limit": 200}},
        "tasks": [{"type": "counting", "max_count": 5}],
        "train": {"epochs": 3},
    },
    out="runs/counting",
)

(room,) = ptok.create("source", {"type": "rooms", "seed": 99, "limit": 1}).records()
reply = ptok.load("runs/counting").ask(room.picture, "How many chairs are there?")
print(reply.answer, reply.save("thoughts"))
