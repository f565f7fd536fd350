"""Readers of datasets and benchmarks."""

from pathlib import Path

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("source", "coco", "ptok_data.coco:Coco", "photos with boxes in COCO's JSON")
    add("source", "lvis", "ptok_data.coco:Lvis", "photos with boxes in LVIS's JSON")
    add("source", "voc", "ptok_data.voc:Voc", "photos with boxes in Pascal VOC's XML")
    add("source", "yolo", "ptok_data.yolo:Yolo", "photos with boxes in YOLO's text files")
    add("source", "questions", "ptok_data.questions:Questions", "a table of your own questions")
    add("source", "images", "ptok_data.images:Images", "a folder of photos")
    add("source", "conversations", "ptok_data.conversations:Conversations", "LLaVA or chat JSON")
    add("source", "imagined", "ptok_data.imagined:Imagined", "IPT's sets, or questions with views")
    add("source", "messytable", "ptok_data.messytable:MessyTable", "counting over real views")
    add("format", "ipt", "ptok_data.ipt_export:write", "IPT's training parquet")
    add("benchmark", "ipt", "ptok_data.imagined:ImaginedBenchmark", "what `imagined` reads")
    add("benchmark", "hardblink", "ptok_data.hardblink:HardBlink", "3 to 5 marked points")
    add("benchmark", "blink", "ptok_data.parquet:Blink", "relative depth and counting")
    add("benchmark", "cv-bench", "ptok_data.parquet:CVBench", "depth and counting")
    add("benchmark", "seed-bench", "ptok_data.seed:SeedBench", "counting")
    add("benchmark", "vlmevalkit", "ptok_data.vlmevalkit:VlmEvalKit", "any of its TSV files")
    add("task", "custom", "ptok_data.custom:Custom", "your own questions, with any tokens")
    add("task", "replay", "ptok_data.replay:Replay", "conversations as they are")
    add("recipe", "coco", Path(__file__).with_name("recipe.yaml"), "depth and boxes on COCO")
    add("recipe", "custom", Path(__file__).with_name("custom.yaml"), "your own questions")
