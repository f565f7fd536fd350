import pytest
import torch
import transformers

import ptok
from plain import FAMILIES
from ptok import Text
from ptok.job import Job
from support import noise


@pytest.mark.parametrize("size", [(200, 50), (40, 160)])
def test_the_model_sees_the_whole_picture_unpadded(tiny, size):
    backbone = Job({"model": tiny}).backbone
    backbone.load(torch.float32, torch.device("cpu"))
    seen = []
    backbone.model.model.vision_model.embeddings.patch_embedding.register_forward_hook(
        lambda _, inputs, __: seen.append(inputs[0][0, 0] > 0)
    )
    width, height = size
    image = noise(*size).point(lambda _: 0)
    image.paste("white", (3 * width // 4, height // 2, width, height))
    backbone.encode_pictures([ptok.Picture.of(image)])
    expected = torch.zeros(32, 32, dtype=torch.bool)
    expected[16:, 24:] = True
    assert torch.equal(seen[0], expected)


def test_no_spelling_of_an_added_token_becomes_that_token(real):
    backbone = Job({"model": real}).backbone
    added = backbone.processor.tokenizer.added_tokens_decoder
    text = " ".join(token.content for token in added.values())
    assert not set(backbone.encode_text(text)) & set(added)


def test_an_unsupported_family_says_how_to_add_it(tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(
        ptok.InputError, match=r"no installed family \(bagel, llava, .*smolvlm\).*ptok\.Backbone"
    ):
        ptok.load(tmp_path).ask([], "Hello?")


def test_a_conversation_is_laid_out_as_the_template_does(family):
    backbone, picture = Job({"model": family}).backbone, ptok.Picture.of(noise(32, 32))
    texts = ["Be brief.", "How many chairs?", "Two chairs.", "And tables?", "None."]
    roles = ["system", "user", "assistant", "user", "assistant"]
    turns = [ptok.Turn(role, (text,)) for role, text in zip(roles, texts, strict=True)]
    turns[1] = ptok.Turn("user", (picture, texts[1]))
    blocks = backbone.layout([texts[3]], [texts[4]], turns[:3])

    messages = [{"role": t.role, "content": [{"type": "text", "text": t.parts[-1]}]} for t in turns]
    messages[1]["content"].insert(0, {"type": "image"})
    _, space, stop = FAMILIES[backbone.entry.name]
    text = backbone.processor.apply_chat_template(messages[:4], add_generation_prompt=True)
    text = text.replace("chairs. USER", "chairs.</s>USER")  # as LLaVA-1.5 was trained
    (wanted,) = backbone.processor(text=[f"{text}{space}None.{stop}"], images=[[picture.load()]])[
        "input_ids"
    ]
    image = backbone.processor.tokenizer.convert_tokens_to_ids(backbone.processor.image_token)
    assert [image if i == ptok.FILLED else i for block in blocks for i in block.ids] == list(wanted)
    learned = [i for block in blocks if block.learn for i in block.ids]
    assert backbone.decode_text(learned) == f"{space}Two chairs.{space}None."
    assert sum(i in backbone.stop_ids for i in learned) == 2


def test_added_tokens_stay_text_in_every_family(family):
    backbone = Job({"model": family}).backbone
    added = backbone.processor.tokenizer.added_tokens_decoder
    text = " é" + " ".join(token.content for token in added.values())
    assert not set(backbone.encode_text(text)) & set(added)
    assert backbone.decode_text(backbone.encode_text(text)) == text


def test_text_is_split_as_a_qwen_tokenizer_splits_it():
    """Its words take a leading bracket along, which a character put before the text would undo."""
    pieces = ["(", "a", "(a", "\u0101", "<|endoftext|>"]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[("(", "a")])
    assert list(Text(tokenizer).encode("(a")) == tokenizer.encode("(a") == [2]
