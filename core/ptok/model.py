"""A backbone with its adapter and new rows: all that is trained, saved and decoded with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from ptok import ranks, sharding
from ptok.attention import Attend, RowAttention
from ptok.backbone import FILLED, Backbone, Block, Features
from ptok.config import Config
from ptok.continuous import VectorNetwork
from ptok.devices import autocast, pick_device, pick_dtype
from ptok.errors import InputError
from ptok.features import FeatureStore
from ptok.files import read_tensors
from ptok.layers import checkpoint_layers
from ptok.loss import reconstruction_loss, summed_loss, targets
from ptok.new_rows import NewRows
from ptok.packing import Row, pack
from ptok.prepacking import prepack
from ptok.tokens import PerceptionToken
from ptok.trained import base_parameters
from ptok.vocabulary import Vocabulary

_Draft = tuple[str, Tensor, Callable[[Tensor], Tensor]]  # its type, its indexes and its loss


class Model(nn.Module):
    """Without `trains`, it is the base model alone. If `sharded`, all ranks build it at once."""

    def __init__(
        self,
        backbone: Backbone,
        tokens: Mapping[str, PerceptionToken],
        config: Config,
        *,
        trains: bool = True,
        sharded: bool = False,
        device: torch.device | None = None,
    ) -> None:
        super().__init__()
        self.device, self.dtype = device or pick_device(), pick_dtype(config.precision)
        self.sharded, self._in_step, self._options = sharded, False, config.train
        first = torch.device("meta" if ranks.rank() else "cpu") if sharded else self.device
        ranks.on_each(lambda: backbone.load(self.dtype, first, config.train.method == "qlora"))
        self.backbone, self.base = backbone, backbone.module
        self.vocabulary = Vocabulary(tokens, backbone)
        self.features = FeatureStore(backbone, config, self.device, self.dtype)
        self.inputs, self.outputs = nn.ModuleList(), nn.ModuleList()
        self._adapters: list[Any] = []
        self._trains, self.adapted = trains, True
        self.flex = False  # set by the trainer, which then pads its rows to whole blocks
        self.eval_options = config.eval
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.train.seed)
            if trains:
                self._add_trained_parts()
            continuous = self.vocabulary.continuous.values()
            self.networks = nn.ModuleList(token.network(backbone) for token in continuous)
        self.eval()
        trained = (*backbone.projector, *backbone.tower, self.networks)
        self._optional = [m for m in trained if any(p.requires_grad for p in m.parameters())]
        if sharded:
            sharding.shard(self, backbone.layers, self.device, self.dtype)
            with torch.no_grad():
                self(self.idle_row())  # FSDP takes the first module that runs for the root
            self.reshard()  # type: ignore[operator]
        else:
            self.inputs.to(self.device)
            self.outputs.to(self.device)
            self.networks.to(self.device)
            prepack(backbone.module)

    def network(self, name: str) -> VectorNetwork:
        return cast(VectorNetwork, self.networks[list(self.vocabulary.continuous).index(name)])

    def _add_trained_parts(self) -> None:
        backbone, options = self.backbone, self._options
        if options.method != "full":
            from ptok.adapter import add_adapter  # peft is slow to import

            self._adapters = add_adapter(backbone.language_model, options.lora)
        for parameter in base_parameters(backbone, options).values():
            parameter.data = parameter.data.float()  # small steps vanish in bf16
            parameter.requires_grad_()
        if options.gradient_checkpointing:
            checkpoint_layers(backbone)
        for token in self.vocabulary.tokens.values():
            features = token.features() if token.options.features else None
            # Inputs must differ from the start; outputs start as equally likely.
            sides = ((self.inputs, backbone.embedding, 1), (self.outputs, backbone.head, 0))
            for group, layer, noise in sides:
                base = layer.weight.detach()[: backbone.text_size]
                group.append(NewRows(base, len(token.new_tokens()), features, noise))

    @contextmanager
    def without_adapter(self) -> Iterator[None]:
        self._switch(on=False)
        try:
            yield
        finally:
            self._switch(on=True)

    def _switch(self, on: bool) -> None:
        self.adapted = on
        for layer in self._adapters:
            layer.off = not on

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """For many passes with the same weights, under autocast."""
        held = [] if self.sharded else self._adapters
        for layer in held:
            layer.hold(self.dtype)
        try:
            with self.autocast():
                yield
        finally:
            for layer in held:
                layer.held = False

    def round_frozen_weights(self) -> None:
        cuda = self.device.type == "cuda"
        if (
            self.sharded
            or self.dtype != torch.bfloat16
            or (cuda and torch.cuda.get_device_capability() < (8, 9))
        ):
            raise InputError(
                "train.fp8 needs bf16, whole weights, and a card with FP8 (Ada or later)."
            )
        for layer in self._adapters:
            layer.round()

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Let each rank run its own work, of any length, without gradients.

        Sharded layers need every rank at every pass, so a rank that is done idles through the
        others' passes.
        """
        with torch.no_grad():
            if not self.sharded:
                yield
                return
            self.unshard()  # type: ignore[operator]
            self._in_step = True
            yield
            self._in_step = False
            while ranks.summed(torch.zeros(1)):
                self.hidden(self.idle_row())
            self.reshard()  # type: ignore[operator]

    def idle_row(self) -> Row:
        """For a rank that has to take part in a pass, and has no example."""
        return pack([[Block((0,)), Block((0,), learn=True)]], self.backbone.positions)

    def autocast(self, cached: bool = True) -> AbstractContextManager:
        return autocast(self.device, self.dtype, cached)

    def _here(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)

    def new_rows(self, group: nn.ModuleList) -> Tensor:
        """[new, D] in fp32, of `inputs` or `outputs`."""
        if not self._trains:  # an export has them in its matrices
            layer = self.backbone.embedding if group is self.inputs else self.backbone.head
            return layer.weight[self.vocabulary.base : self.vocabulary.size].float()
        none = torch.zeros(0, self.backbone.embedding.embedding_dim, device=self.device)
        with torch.autocast(self.device.type, enabled=False):
            return torch.cat([none, *(rows() for rows in group)])

    def embed(self, ids: Tensor, new: Tensor) -> Tensor:
        base = self.vocabulary.base
        embeds = self.backbone.embedding(ids.clamp(0, base - 1))
        if len(new):
            # Unlike indexing, this adds up gradients in a fixed order.
            rows = nn.functional.embedding((ids - base).clamp(min=0), new)
            embeds = torch.where((ids >= base)[:, None], rows.to(embeds.dtype), embeds)
        return embeds.to(self.dtype)

    def attention(self, row: Row) -> Attend:
        first, last = self._here(row.first), self._here(row.last)
        if self.flex and self.training:
            from ptok.flex import FlexAttention  # slow to import

            return FlexAttention(first, last)
        return RowAttention(first, last, row.groups, self.dtype)

    def run_layers(
        self,
        embeds: Tensor,
        positions: Tensor,
        attend: Attend,
        pictures: Sequence[tuple[Tensor, Block, Features]] = (),
    ) -> Tensor:
        if self._in_step:
            ranks.summed(torch.ones(1))  # tells the idle ranks that another pass is coming
        return self.backbone.forward(embeds, positions, attend, pictures)

    def _run(self, row: Row, attend: Attend | None) -> tuple[Tensor, list[_Draft]]:
        features = self.features.get(block.picture for _, block in row.pictures if block.picture)
        filled, values, drafts = [], [], []
        with self.autocast():
            at = self._here(row.filled)
            parts = at.split([size for size, _ in row.pictures]) if row.pictures else ()
            for indexes, (_, block) in zip(parts, row.pictures, strict=True):
                own = features[block.picture] if block.picture else {}
                filled.append((indexes, block, own))
                if (vectors := block.vectors) is None:
                    values.append(self.backbone.embed_picture(block, own))
                    continue
                network = self.network(vectors.token)
                span = torch.tensor(vectors.span.load(), dtype=torch.float32, device=self.device)
                if vectors.seed is None:
                    values.append(network.show(span))
                else:
                    inputs, loss = network.draft(span, vectors.seed)
                    values.append(inputs)
                    drafts.append((vectors.token, indexes, loss))
            embeds = self.embed(self._here(row.ids), self.new_rows(self.inputs))
            if filled:
                embeds = embeds.index_copy(0, at, torch.cat([v.to(embeds.dtype) for v in values]))
            positions = self._here(row.positions)
            return self.run_layers(embeds, positions, attend or self.attention(row), filled), drafts

    def hidden(self, row: Row, attend: Attend | None = None) -> Tensor:
        """[T, D]: what the head reads at each token of a row."""
        return self._run(row, attend)[0]

    def counts(self, sequences: Sequence[Sequence[Block]]) -> Tensor:
        """What each of `forward`'s sums is taken over."""
        counts = dict.fromkeys(["", *self.vocabulary.continuous], 0)
        for block in (block for blocks in sequences for block in blocks):
            counts[""] += block.learn * len(block.ids)
            if block.vectors and block.vectors.seed is not None:
                counts[block.vectors.token] += block.ids.count(FILLED)
        return torch.tensor([*counts.values()])

    def named(self, means: Tensor) -> dict[str, float]:
        """The loss, and each continuous type's part of it, from the means of `forward`'s sums."""
        parts = zip(self.vocabulary.continuous, means.tolist()[1:], strict=True)
        return {"loss": float(means.sum())} | {f"loss/{name}": mean for name, mean in parts}

    def forward(self, row: Row) -> Tensor:
        """Summed losses: over the row's labels, and then over each continuous type's drafts."""
        hidden, drafts = self._run(row, None)
        sums = {"": self._label_loss(hidden.index_select(0, self._here(row.predictors)), row)}
        sums |= {name: torch.zeros((), device=self.device) for name in self.vocabulary.continuous}
        for name, indexes, loss in drafts:
            weight = self.vocabulary.continuous[name].options.weight
            with self.autocast():
                sums[name] = sums[name] + weight * loss(hidden.index_select(0, indexes))
        # Every rank must give a gradient for every parameter, also on a row with no picture.
        for parameter in (p for module in self._optional for p in module.parameters()):
            sums[""] = sums[""] + parameter.flatten()[:0].sum()
        return torch.stack([*sums.values()])

    def _label_loss(self, hidden: Tensor, row: Row) -> Tensor:
        vocabulary = self.vocabulary
        new, labels = self.new_rows(self.outputs), self._here(row.labels)
        head = self.backbone.head.weight[: vocabulary.base].to(self.dtype)
        loss = summed_loss(hidden, head, new, labels, lambda ids: targets(vocabulary, ids))
        for name, token in vocabulary.tokens.items():
            if token.options.reconstruction:
                first, size = vocabulary.first[name], token.tokenizer.size
                own = (labels >= first) & (labels < first + size)
                logits = hidden[own].float() @ new.narrow(0, first - vocabulary.base, size).T
                loss = loss + reconstruction_loss(token, logits, labels[own] - first)
        return loss

    def weights(self) -> dict[str, Tensor]:
        """All that the base model's own files do not hold. A name begins with its group."""
        found: dict[str, Tensor] = dict(base_parameters(self.backbone, self._options))
        for side, group in (("inputs", self.inputs), ("outputs", self.outputs)):
            for name, rows in zip(self.vocabulary.tokens, group, strict=True):
                found |= rows.state_dict(prefix=f"{side}.{name}.", keep_vars=True)
        for name in self.vocabulary.continuous:
            found |= self.network(name).state_dict(prefix=f"vectors.{name}.", keep_vars=True)
        return found

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        saved, own = read_tensors(path), self.weights()
        if {n: t.shape for n, t in saved.items()} != {n: t.shape for n, t in own.items()}:
            raise InputError(f"{path} does not fit the model and tokens of its run's config.")
        for name, tensor in own.items():
            tensor.copy_(sharding.like(tensor, saved[name]))
