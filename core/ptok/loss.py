"""Cross-entropy over the head and the new rows, a few labels at a time.

Gradients are taken while each chunk's logits are at hand, so the logits are never all kept.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ptok.tokens import PerceptionToken
from ptok.vocabulary import Vocabulary

Targets = Callable[[Tensor], tuple[Tensor, Tensor]]
"""labels [N] -> (distributions over the new rows [N, new], zero for text; weights [N])"""

_NEGLIGIBLE = -50  # lower log-probabilities would become denormals, which are slow


def chunk_size(cuda: bool) -> int:
    return 2048 if cuda else 128


def targets(vocabulary: Vocabulary, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A `Targets`, with each type's weight and soft targets (AURORA's Eq. 1)."""
    new_ids = torch.arange(vocabulary.base, vocabulary.size, device=labels.device)
    wanted, weights = (labels[:, None] == new_ids).float(), torch.ones_like(labels).float()
    for name, token in vocabulary.tokens.items():
        codes, size = labels - vocabulary.first[name], token.tokenizer.size
        own = (codes >= 0) & (codes < size)
        weights = torch.where(own, token.options.weight, weights)
        if token.options.soft_targets:
            soft = token.tokenizer.soft_targets(codes.clamp(0, size - 1))
            if soft is not None:
                columns = wanted.narrow(1, vocabulary.first[name] - vocabulary.base, size)
                columns.copy_(torch.where(own[:, None], soft.to(columns), columns))
    return wanted, weights


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, new: Tensor, head: Tensor, labels: Tensor, targets: Targets
    ) -> Tensor:
        chunk = chunk_size(hidden.is_cuda)
        total, base = new.new_zeros(()), len(head)
        hidden_grads, new_grad = [], torch.zeros_like(new)
        head_grad = new.new_zeros(head.shape) if ctx.needs_input_grad[2] else None
        for states, ids in zip(hidden.split(chunk), labels.split(chunk), strict=True):
            wanted, weights = targets(ids)
            is_text, text_ids = (ids < base)[:, None], ids.clamp(max=base - 1)[:, None]
            exact = states.float()
            text, fresh = (states.to(head.dtype) @ head.T).float(), exact @ new.T
            hits = (text.gather(1, text_ids) * is_text)[:, 0] + (fresh * wanted).sum(1)
            # A softmax over both parts, in place: the text part is too wide to copy about.
            top = torch.cat([text.amax(1, keepdim=True), fresh], 1).amax(1, keepdim=True)
            text, fresh = text.sub_(top).clamp_(min=_NEGLIGIBLE).exp_(), (fresh - top).exp()
            mass = text.sum(1, keepdim=True) + fresh.sum(1, keepdim=True)
            total += ((top + mass.log())[:, 0] - hits) @ weights
            text.scatter_add_(1, text_ids, -mass * is_text)
            at_new = (fresh / mass - wanted) * weights[:, None]
            text, scale = text.to(head.dtype), weights[:, None] / mass
            hidden_grads.append((text @ head) * scale + at_new @ new)
            if head_grad is not None:
                head_grad += text.T @ (exact * scale).to(head.dtype)
            new_grad.addmm_(at_new.T, exact)
        ctx.save_for_backward(torch.cat(hidden_grads), new_grad, head_grad)
        return total

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if g is None else g * grads[0] for g in ctx.saved_tensors), None, None


def summed_loss(
    hidden: Tensor, head: Tensor, new: Tensor, labels: Tensor, targets: Targets
) -> Tensor:
    """hidden [N, D] predicts labels [N], through head [V, D] and new [new, D]."""
    with torch.autocast(hidden.device.type, enabled=False):
        return _CrossEntropy.apply(hidden, new, head, labels, targets)


def reconstruction_loss(token: PerceptionToken, logits: Tensor, codes: Tensor) -> Tensor:
    """The squared error between what the probability-weighted codes and the true codes decode to.

    logits [N, size] and codes [N] are whole spans. Each span counts once for each of its labels.
    """
    if not len(codes):
        return logits.sum()
    shape = (-1, len(token.grammar.slots) * token.grammar.most, token.tokenizer.size)
    truth = torch.zeros_like(logits).scatter_(1, codes[:, None], 1)
    decoded, wanted = (token.decoder.decode_mix(p.view(shape)) for p in (logits.softmax(-1), truth))
    return token.options.reconstruction * len(codes) * (decoded - wanted).square().mean()
