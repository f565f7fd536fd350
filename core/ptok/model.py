"""A backbone with its adapter and new rows: all that is trained, saved and decoded with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from ptok.adapter import add_adapter
from ptok.attention import Attend, RowAttention
from ptok.backbone import Backbone
from ptok.config import Config
from ptok.devices import pick_device, pick_dtype
from ptok.errors import InputError
from ptok.features import FeatureStore
from ptok.files import read_tensors
from ptok.loss import reconstruction_loss, summed_loss
from ptok.new_rows import NewRows
from ptok.packing import Row
from ptok.tokens import PerceptionToken
from ptok.vocabulary import Vocabulary


class Model(nn.Module):
    def __init__(
        self, backbone: Backbone, tokens: Mapping[str, PerceptionToken], config: Config
    ) -> None:
        super().__init__()
        self.device, self.dtype = pick_device(), pick_dtype(config.precision)
        backbone.load(self.dtype, self.device)
        self.backbone, self.base = backbone, backbone.module
        self.vocabulary = Vocabulary(tokens, backbone)
        self.features = FeatureStore(backbone, config.cache.budget_gb)
        self.inputs, self.outputs = nn.ModuleList(), nn.ModuleList()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.train.seed)
            self._adapters = add_adapter(backbone.language_model, config.train.lora)
            for token in self.vocabulary.tokens.values():
                rows = token.tokenizer.size + len(token.grammar.markers)
                features = token.features() if token.options.features else None
                # Inputs must differ from the start; outputs start as equally likely.
                for group, layer, noise in (
                    (self.inputs, backbone.embedding, 1),
                    (self.outputs, backbone.head, 0),
                ):
                    group.append(NewRows(layer.weight[: backbone.text_size], rows, features, noise))
        self.to(self.device).eval()

    @contextmanager
    def untrained(self) -> Iterator[None]:
        """The base model, with the adapter off."""
        for layer in self._adapters:
            layer.enable_adapters(False)
        try:
            yield
        finally:
            for layer in self._adapters:
                layer.enable_adapters(True)

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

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
        return embeds

    def attention(self, row: Row) -> Attend:
        return RowAttention(
            row.first.to(self.device), row.last.to(self.device), row.groups, self.dtype
        )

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
            return self.backbone.forward(embeds, positions, attend or self.attention(row), pictures)

    def forward(self, row: Row) -> Tensor:
        """The loss, summed over the row's labels."""
        hidden = self.hidden(row).index_select(0, row.predictors.to(self.device))
        new, labels = self.new_rows(self.outputs), row.labels.to(self.device)
        loss = summed_loss(hidden, self.backbone.head.weight, new, labels, self._targets)
        for name, token in self.vocabulary.tokens.items():
            if token.options.reconstruction:
                first, size = self.vocabulary.first[name], token.tokenizer.size
                own = (labels >= first) & (labels < first + size)
                logits = hidden[own].float() @ new.narrow(0, first - self.vocabulary.base, size).T
                loss = loss + reconstruction_loss(token, logits, labels[own] - first)
        return loss

    def _targets(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        vocabulary = self.vocabulary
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

    def weights(self) -> dict[str, Tensor]:
        """All that the base model's own files do not hold. Names leave out the path to the
        language model, which is its library's to change."""
        adapter = self.backbone.language_model.named_parameters()
        found: dict[str, Tensor] = {f"adapter.{n}": p for n, p in adapter if "lora_" in n}
        for side, group in (("inputs", self.inputs), ("outputs", self.outputs)):
            for name, rows in zip(self.vocabulary.tokens, group, strict=True):
                found |= rows.state_dict(prefix=f"{side}.{name}.", keep_vars=True)
        return found

    def save(self, path: Path) -> None:
        safetensors.torch.save_file(
            {n: t.detach().contiguous() for n, t in self.weights().items()}, path
        )

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        saved, own = read_tensors(path), self.weights()
        if {n: t.shape for n, t in saved.items()} != {n: t.shape for n, t in own.items()}:
            raise InputError(f"{path} does not fit the model and tokens of its run's config.")
        for name, tensor in own.items():
            tensor.copy_(saved[name])
