"""Draws the README's picture: a run's boxes on its first held-out rooms that hold two or more.

python docs/draw_result.py RUN
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import ptok

SIDE, COUNT, MARGIN = 240, 4, 50

run = ptok.load(sys.argv[1], overrides=["eval.limit=40"])
examples = [e for e in run.held_out("counting") if e.mode == "cot" and int(e.answer) > 1][:COUNT]
sheet = Image.new("RGB", (COUNT * (SIDE + 6) - 6, SIDE + MARGIN), "white")
pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
for number, example in enumerate(examples):
    answer, left = run.ask(example.pictures, example.question), number * (SIDE + 6)
    picture = answer.pictures[0] if answer.pictures else example.pictures[0].load()
    sheet.paste(picture.resize((SIDE, SIDE), Image.Resampling.LANCZOS), (left, 0))
    caption = f"{example.question}\nAnswer: {answer.answer} (truth: {example.answer})"
    pen.text((left, SIDE + 6), caption, "black", font)
sheet.save(Path(__file__).with_name("result.jpg"), quality=90)
