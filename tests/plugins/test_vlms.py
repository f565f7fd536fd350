import pytest
import torch
import transformers

import ptok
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
    with pytest.raises(ptok.InputError, match=r"no installed family \(smolvlm\).*ptok\.Backbone"):
        ptok.load(tmp_path).ask([], "Hello?")
