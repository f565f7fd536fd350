import random

import pytest
import torch

import ptok
from ptok.attention import RowAttention
from ptok.packing import pack, pack_rows

PICTURES = [ptok.Picture(key, (1, 1), None) for key in "ab"]


def positions(blocks):
    return torch.arange(sum(len(block.ids) for block in blocks))[None]


def random_sequence(rng):
    lead = rng.choice([(1,), (1,) * 16, (1,) * 16, (1,) * 17, (4,) * 16])  # long ones are trunks
    blocks = [ptok.Block(lead), ptok.Block((ptok.FILLED,) * 2, picture=rng.choice(PICTURES))]
    for _ in range(rng.randint(1, 4)):
        ids = tuple(rng.choices([2, 3], k=rng.randint(1, 3)))
        rule = rng.choice([{}, {}, {"learn": True}, {"full": True}, {"full": True, "hidden": True}])
        blocks.append(ptok.Block(ids, **rule))
    return blocks


def solo_mask(blocks):
    owner = [number for number, block in enumerate(blocks) for _ in block.ids]
    return torch.tensor(
        [
            [
                (k <= q or blocks[a].full) if a == b else b < a and not blocks[b].hidden
                for k, b in enumerate(owner)
            ]
            for q, a in enumerate(owner)
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_each_sequence_sees_in_a_row_what_it_sees_alone(seed):
    rng = random.Random(seed)
    sequences = [random_sequence(rng) for _ in range(rng.randint(1, 9))]
    row = pack(sequences, positions)
    index = torch.arange(len(row.ids))[:, None]
    mask = (row.first <= index) & (index <= row.last)
    q, k, v = torch.randn(3, 2, len(index), 4, generator=torch.Generator().manual_seed(seed))
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=1)
    found = RowAttention(row.first, row.last, row.groups, torch.float32)(0, q, k, v, 1)
    torch.testing.assert_close(found.transpose(0, 1), wanted)
    labels = []
    for blocks, path in zip(sequences, row.paths, strict=True):
        ids = [token for block in blocks for token in block.ids]
        assert row.ids[path].tolist() == ids
        assert row.positions[0, path].tolist() == list(range(len(ids)))
        assert torch.equal(mask[path][:, path], solo_mask(blocks))
        assert mask[path].sum() == solo_mask(blocks).sum()  # and nothing of any other sequence
        learned = [block.learn for block in blocks for _ in block.ids]
        seen = [at for at, b in enumerate(b for b in blocks for _ in b.ids) if not b.hidden]
        labels += [
            (path[seen[seen.index(at) - 1]], ids[at]) for at in range(len(ids)) if learned[at]
        ]
    assert sorted(zip(row.predictors.tolist(), row.labels.tolist(), strict=True)) == sorted(labels)
    assert len(row.pictures) == len({tuple(blocks[:2]) for blocks in sequences})

    rows = list(pack_rows(sequences, positions, 36))
    assert all(len(each.ids) <= 36 or len(each.paths) == 1 for each in rows)
    assert sorted(len(p) for each in rows for p in each.paths) == sorted(map(len, row.paths))


@pytest.mark.parametrize("length", [7, 900, 1100])  # one product, several, and the fused kernel
def test_row_attention_equals_torch(length):
    torch.manual_seed(0)
    q, k, v = (torch.randn(heads, length + 5, 8) for heads in (6, 2, 2))
    first = torch.arange(length + 5)
    last = torch.where(first < 5, 4, length + 4)
    mask = (first <= first[:, None]) & (first[:, None] <= last)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, mask, scale=0.3, enable_gqa=True
    )
    got = RowAttention(first, last, [(5, range(0)), (length, range(0))], torch.float32)(
        0, q, k, v, 0.3
    )
    torch.testing.assert_close(got.transpose(0, 1), expected, atol=1e-5, rtol=1e-5)


def test_a_system_prompt_is_computed_once_for_all_pictures():
    sequences = [
        [ptok.Block((1,) * 20), ptok.Block((ptok.FILLED,) * 2, picture=p)] for p in PICTURES
    ]
    assert len(pack(sequences, positions).ids) == 20 + 2 + 2
