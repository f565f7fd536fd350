"""A backbone with its adapter and new rows: all that is trained, saved and decoded with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ptok import ranks, sharding
from ptok.attention import Attend, RowAttention
from ptok.backbone import Backbone, Block, Features
from ptok.config import Config
from ptok.devices import autocast, pick_device, pick_dtype
from ptok.errors import InputError
from ptok.features import FeatureStore
from ptok.files import read_tensors
from ptok.loss import reconstruction_loss, summed_loss, targets
from ptok.new_rows import NewRows
from ptok.packing import Row, pack
from ptok.tokens import PerceptionToken
from ptok.trained import base_parameters, checkpoint_layers
from ptok.vocabulary import Vocabulary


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
        if trains:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(config.train.seed)
                self._add_trained_parts()
        self.eval()
        if sharded:
            sharding.shard(self, backbone.layers, self.device, self.dtype)
            with torch.no_grad():
                self(self.idle_row())  # FSDP takes the first module that runs for the root
            self.reshard()  # type: ignore[operator]
        else:
            self.inputs.to(self.device)
            self.outputs.to(self.device)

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
        for layer in self._adapters:
            layer.off = True
        try:
            yield
        finally:
            for layer in self._adapters:
                layer.off = False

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

    def autocast(self) -> AbstractContextManager:
        return autocast(self.device, self.dtype)

    def new_rows(self, group: nn.ModuleList) -> Tensor:
        """[new, D] in fp32, of `inputs` or `outputs`."""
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
        return RowAttention(
            row.first.to(self.device), row.last.to(self.device), row.groups, self.dtype
        )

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

    def hidden(self, row: Row, attend: Attend | None = None) -> Tensor:
        """[T, D]: what the head reads at each token of a row."""
        features = self.features.get(block.picture for _, block in row.pictures if block.picture)
        pictures = [
            (indexes.to(self.device), block, features[block.picture])
            for indexes, block in row.pictures
            if block.picture
        ]
        with self.autocast():
            embeds = self.embed(row.ids.to(self.device), self.new_rows(self.inputs))
            if pictures:
                values = torch.cat([self.backbone.embed_picture(b, f) for _, b, f in pictures])
                at = torch.cat([indexes for indexes, *_ in pictures])
                embeds = embeds.index_copy(0, at, values.to(embeds.dtype))
            positions = row.positions.to(self.device)
            return self.run_layers(embeds, positions, attend or self.attention(row), pictures)

    def forward(self, row: Row) -> Tensor:
        """The loss, summed over the row's labels."""
        vocabulary = self.vocabulary
        hidden = self.hidden(row).index_select(0, row.predictors.to(self.device))
        new, labels = self.new_rows(self.outputs), row.labels.to(self.device)
        head = self.backbone.head.weight.to(self.dtype)
        loss = summed_loss(hidden, head, new, labels, lambda ids: targets(vocabulary, ids))
        for name, token in vocabulary.tokens.items():
            if token.options.reconstruction:
                first, size = vocabulary.first[name], token.tokenizer.size
                own = (labels >= first) & (labels < first + size)
                logits = hidden[own].float() @ new.narrow(0, first - vocabulary.base, size).T
                loss = loss + reconstruction_loss(token, logits, labels[own] - first)
        # Every rank must give a gradient for every parameter, also on a row with no picture.
        for module in (*self.backbone.projector, *self.backbone.tower):
            for parameter in module.parameters():
                if parameter.requires_grad:
                    loss = loss + parameter.flatten()[:0].sum()
        return loss

    def weights(self) -> dict[str, Tensor]:
        """All that the base model's own files do not hold. A name begins with its group."""
        found: dict[str, Tensor] = dict(base_parameters(self.backbone, self._options))
        for side, group in (("inputs", self.inputs), ("outputs", self.outputs)):
            for name, rows in zip(self.vocabulary.tokens, group, strict=True):
                found |= rows.state_dict(prefix=f"{side}.{name}.", keep_vars=True)
        return found

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        saved, own = read_tensors(path), self.weights()
        if {n: t.shape for n, t in saved.items()} != {n: t.shape for n, t in own.items()}:
            raise InputError(f"{path} does not fit the model and tokens of its run's config.")
        for name, tensor in own.items():
            tensor.copy_(sharding.like(tensor, saved[name]))
