"""Forward passes of a sequence classifier. They keep no state, so any thread may make one."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from trimtab.engine.encoders.passes import Blocks, can_pack, equally_long, take_table
from trimtab.engine.reader import Classified
from trimtab.engine.step.device import Device
from trimtab.engine.tasks import finish, in_passes
from trimtab.errors import ComputationFailed
from trimtab.model.classifier_checkpoint import ClassifierCheckpoint
from trimtab.model.info import depths_of

_MOST_TOKENS = 512
_SPARE_POSITIONS = 2


class ClassifierPasses:
    """A `Classifier` on a device. The checkpoint is used up."""

    def __init__(self, checkpoint: ClassifierCheckpoint, device: Device) -> None:
        network, config = checkpoint.network.requires_grad_(False).eval(), checkpoint.network.config
        self.name, self.fingerprint, self._device = checkpoint.name, checkpoint.fingerprint, device
        self.labels = [label for _, label in sorted((config.id2label or {}).items())]
        self._depths = depths_of(config.num_hidden_layers, fine_tuned=True)
        self.view_shape = len(self._depths) + 1, config.hidden_size
        self._exclusive = len(self.labels) > 1 and config.problem_type in (
            None,
            "single_label_classification",
        )

        self._tokenizer = checkpoint.tokenizer.backend_tokenizer
        context = getattr(config, "max_position_embeddings", _MOST_TOKENS) - _SPARE_POSITIONS
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()  # some releases of tokenizers lose what overflows
        self._context, own = min(context, _MOST_TOKENS), self._tokenizer.encode("a").sequence_ids
        self._before, self._after = own.index(0), own[::-1].index(0)

        self._blocks: Blocks | None = None
        if can_pack(config):
            body = network.base_model
            table = take_table(network, checkpoint.embeddings, device)
            self._head: nn.Module = nn.Sequential(body.pooler or nn.Identity(), network.classifier).to(
                device.place
            )
            body.pooler = None
            self._blocks = Blocks(body, table, self._depths, device)
        else:
            if config.pad_token_id is None:  # a decoder looks for it, to find each row's last token
                config.pad_token_id = -1
            self._head = nn.Module.to(network, device.place, device.dtype)

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> list[Classified]:
        """A text that is longer than the context is read in pieces, and has their highest log-odds."""
        encoded = self._tokenizer.encode_batch_fast(list(texts))
        pieces = [self._pieces(one.ids or [0]) for one in encoded]
        rows = [row for its in pieces for row in its]
        logits, views = torch.empty(len(rows), len(self.labels)), torch.empty(len(rows), *self.view_shape)

        def read(batch: list[int]) -> None:
            found, states = self._read([rows[at] for at in batch])
            normalised = nn.functional.layer_norm(states.float(), states.shape[-1:])
            sizes = torch.tensor([len(rows[at]) for at in batch], device=states.device)
            starts, every = sizes.cumsum(0) - sizes, torch.arange(len(states), device=states.device)
            means = nn.functional.embedding_bag(every, normalised.flatten(1), starts)
            pooled = torch.cat([means, normalised[starts, -1]], dim=1)
            views[batch] = pooled.view(len(batch), *self.view_shape).cpu()
            logits[batch] = found.float().cpu()

        finish(in_passes([len(row) for row in rows], 2 * self._device.batch_tokens, read))
        if not (logits.isfinite().all() and views.isfinite().all()):  # NaN would pass every threshold
            raise ComputationFailed(f"The responses of {self.name} to this text are not finite.")
        odds = self._log_odds(logits)
        if len(rows) > len(pieces):
            counts = torch.tensor([len(its) for its in pieces])
            odds = torch.segment_reduce(odds, "max", lengths=counts)
            views = torch.segment_reduce(views, "mean", lengths=counts)
        return list(map(Classified, odds, views.half()))

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def _pieces(self, tokens: list[int]) -> list[list[int]]:
        """Rows that fit the context and overlap by an eighth, each with the text's first and last marks."""
        if len(tokens) <= self._context:
            return [tokens]
        end, overlap = len(tokens) - self._after, self._context // 8
        size = self._context - self._before - self._after
        return [
            [*tokens[: self._before], *tokens[start : min(start + size, end)], *tokens[end:]]
            for start in range(self._before, end - overlap, size - overlap)
        ]

    def _read(self, rows: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """The rows' logits, [N, L], and the states of all their tokens, [T, depths, D]."""
        if self._blocks:
            states, firsts = self._blocks(rows), [*accumulate(map(len, rows[:-1]), initial=0)]
            return self._head(states[firsts, -1:].float()), states
        self._device.claim()
        found = dict[int, tuple[Tensor, Tensor]]()
        for places, tokens in equally_long(rows, self._device):
            output = self._head(input_ids=tokens, output_hidden_states=True)
            hidden = output.get("hidden_states") or output.encoder_hidden_states
            chosen = torch.stack([hidden[depth] for depth in self._depths], dim=2)
            found.update(zip(places, zip(output.logits, chosen, strict=True), strict=True))
        logits, each = zip(*(found[at] for at in range(len(rows))), strict=True)
        return torch.stack(logits), torch.cat(each)

    def _log_odds(self, logits: Tensor) -> Tensor:
        """Where a text has just one label, each stands against all the others."""
        if not self._exclusive:
            return logits
        others = logits[:, None].where(~torch.eye(logits.shape[1], dtype=torch.bool), -torch.inf)
        return logits - others.logsumexp(dim=2)
