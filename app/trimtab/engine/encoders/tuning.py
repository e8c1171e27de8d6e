"""Train a copy of the reader's blocks to give each token a log-odds, and run such a copy."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel, get_linear_schedule_with_warmup

from trimtab.engine.encoders.passes import Blocks, EncoderPasses, own_states, take_table
from trimtab.engine.reader import Tokens, TunedPass
from trimtab.engine.tasks import Task
from trimtab.model.encoder_checkpoint import EncoderCheckpoint

_EPOCHS = 2
_BATCH = 32  # texts
_SORTED_BATCHES = 16  # that are cut from one run of texts, sorted by length, so that little is padded
_PEAK_RATE = 1.5e-4
_MOST_SEGMENTS = 8  # of a text. The rest of a longer one is not trained on.


class _Copy(nn.Module):
    """The reader's blocks, without its token embeddings, and a linear head on their last states."""

    def __init__(self, blocks: PreTrainedModel) -> None:
        super().__init__()
        self.blocks, self.head = blocks, nn.Linear(blocks.config.hidden_size, 1)


@dataclass(frozen=True)
class ReaderTuner:
    """A `Tuner`. The running reader's weights are packed for speed, so `read` gives them again to train."""

    passes: EncoderPasses
    read: Callable[[], EncoderCheckpoint]

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        with torch.device("meta"):
            return {name: tuple(one.shape) for name, one in self._blank().named_parameters()}

    def train(self, texts: Sequence[Sequence[Tokens]], labels: Sequence[bool]) -> Task[dict[str, Tensor]]:
        device = self.passes.device
        with torch.inference_mode(False):
            take_table(network := self.read().network, None, device)
            copy = _Copy(network).to(device.place).requires_grad_().eval()
            # A head that had to learn the base rate first would drive all states to one value.
            copy.head.weight.data.normal_(0, 0.02, generator=torch.Generator(device.place).manual_seed(0))
            copy.head.bias.data.fill_(math.log(sum(labels) / (len(labels) - sum(labels))))
        texts = [text[:_MOST_SEGMENTS] for text in texts]
        batches = _batches([max(map(len, text)) for text in texts])
        rates = {copy.blocks: _PEAK_RATE, copy.head: 10 * _PEAK_RATE}
        groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates.items()]
        optimiser = torch.optim.AdamW(groups, fused=True)
        schedule = get_linear_schedule_with_warmup(optimiser, len(batches) // 10, len(batches))
        for done, batch in enumerate(batches):
            yield done / len(batches)
            with torch.inference_mode(False), torch.enable_grad():
                with torch.autocast(device.place.type, device.dtype, enabled=device.dtype != torch.float32):
                    odds = self._odds(copy, [texts[at] for at in batch])
                wanted = torch.tensor([labels[at] for at in batch]).to(odds)
                nn.functional.binary_cross_entropy_with_logits(odds, wanted).backward()
                nn.utils.clip_grad_norm_(copy.parameters(), 1)
                optimiser.step(), schedule.step(), optimiser.zero_grad()
        return {name: one.detach().half().cpu() for name, one in copy.named_parameters()}

    def load(self, weights: Mapping[str, Tensor]) -> TunedPass:
        passes, copy = self.passes, self._blank()
        copy.load_state_dict(weights, strict=False)
        blocks = Blocks(copy.blocks, passes.blocks.table, passes.info.depths[-1:], passes.device)
        head = copy.head.requires_grad_(False).to(passes.device.place)
        return lambda texts: head(own_states(blocks, passes.info, texts)[:, 0].float())[:, 0].cpu()

    def _blank(self) -> _Copy:
        config = deepcopy(self.passes.config)
        config.update(
            {"num_hidden_layers": self.passes.info.depths[-1], "vocab_size": (config.pad_token_id or 0) + 1}
        )
        network = AutoModel.from_config(config, dtype=torch.float32)
        network.pooler = None
        network.set_input_embeddings(nn.Embedding(1, network.get_input_embeddings().weight.shape[1]))
        return _Copy(network)

    def _odds(self, copy: _Copy, texts: Sequence[Sequence[Tokens]]) -> Tensor:
        """Each text's log-odds: a smooth maximum over its segments of their tokens' mean."""
        segments, info, place = (
            [one for text in texts for one in text],
            self.passes.info,
            self.passes.device.place,
        )
        order, means = sorted(range(len(segments)), key=lambda at: len(segments[at])), dict[int, Tensor]()
        for start in range(0, len(order), _BATCH // 2):
            some = order[start : start + _BATCH // 2]
            rows = [torch.tensor(info.row(segments[at])) for at in some]
            tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(place)
            at, lengths = torch.arange(tokens.shape[1]), torch.tensor([[len(segments[one])] for one in some])
            visible, own = at <= lengths + len(info.tokenizer.suffix), ((at > 0) & (at <= lengths)).to(place)
            states = copy.blocks(
                inputs_embeds=self.passes.blocks.table[tokens], attention_mask=visible.to(place)
            )
            odds = copy.head(states.last_hidden_state)[..., 0].float()
            means.update(zip(some, (odds * own).sum(dim=1) / own.sum(dim=1), strict=True))
        each = torch.stack([means[at] for at in range(len(segments))]).split([len(text) for text in texts])
        return torch.stack([its @ its.softmax(dim=0) for its in each])


def _batches(lengths: Sequence[int]) -> list[list[int]]:
    """Every epoch's batches, in a seeded order."""
    rng, order, found = random.Random(0), list(range(len(lengths))), list[list[int]]()
    for _ in range(_EPOCHS):
        rng.shuffle(order)
        for start in range(0, len(order), _BATCH * _SORTED_BATCHES):
            run = sorted(order[start : start + _BATCH * _SORTED_BATCHES], key=lengths.__getitem__)
            cut = [run[first : first + _BATCH] for first in range(0, len(run), _BATCH)]
            found += rng.sample(cut, len(cut))
    return found
