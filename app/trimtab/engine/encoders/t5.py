"""Forward passes of T5, an encoder-decoder, over packed rows.

A row's source goes through the encoder, and the rest through the decoder. In the KV cache, the source's slots
hold the keys and values of cross-attention, and the answer's those of self-attention. So the scheduler treats
such a text as any other, and a request's choices share one reading of their source.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Observer, Row, Slots
from trimtab.engine.step.attention import Address, KVCache, fused, line_index, padded_keys
from trimtab.engine.step.runner import Runner
from trimtab.engine.step.weights import Weights

_Texts = list[tuple[range, Slots]]
"""Each text's places in a line of queries, and the keys that it sees: cache slots, or places in a line."""


@dataclass
class _Line:
    """The packed tokens of one stack, with each one's edit and any slot in the cache."""

    tokens: list[int] = field(default_factory=list)
    edits: list[Edit | None] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)

    def add(self, tokens: Sequence[int], edit: Edit | None, slots: Slots | None = None) -> range:
        """Add a text's tokens, and return their places."""
        self.tokens += tokens
        self.edits += [edit] * len(tokens)
        self.slots += [] if slots is None else slots.tolist()
        return range(len(self.tokens) - len(tokens), len(self.tokens))


class _Attention:
    """One kind of attention in one pass. Its indexes and masks are built once, for all blocks."""

    def __init__(
        self, texts: _Texts, bias: Tensor, cache: KVCache | None = None, new: Sequence[int] = ()
    ) -> None:
        """`bias` [heads, 2 * context - 1] is added to a score by the key's position less the query's.

        With a `cache`, the pass's own keys are stored in the slots `new`, and all are read from there.
        """
        self._cache, device = cache, bias.device
        self._new = cache.address(torch.tensor(new)) if cache and new else None
        alike: dict[tuple[int, int], _Texts] = defaultdict(list)  # to bound the padding
        for places, keys in texts:
            alike[len(places), len(keys).bit_length()].append((places, keys))
        self._groups: list[tuple[slice | Tensor, Address, Tensor]] = []
        for (length, _), members in alike.items():
            seen = padded_keys([keys for _, keys in members], device)  # [B, K]
            counts = torch.tensor([len(keys) for _, keys in members], device=device)[:, None, None]
            at_key = torch.arange(seen.shape[1], device=device)
            at_query = (counts + torch.arange(-length, 0, device=device)[:, None]).clamp(min=0)  # [B, Q, 1]
            scores = bias[:, at_key - at_query + bias.shape[1] // 2].masked_fill(at_key >= counts, -torch.inf)
            index = line_index([place for places, _ in members for place in places], device)
            self._groups.append((index, cache.address(seen) if cache else (seen,), scores.transpose(0, 1)))

    def __call__(self, block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend. All are [tokens, heads, size], and so is the result, which is 0 for padding."""
        if self._cache and self._new:
            self._cache.write(block, self._new, key[: len(self._new[0])], value[: len(self._new[0])])
        output = torch.zeros_like(query)
        for index, seen, scores in self._groups:
            states = self._cache.read(block, seen) if self._cache else (key[seen], value[seen])
            output[index] = fused(
                query[index].unflatten(0, (len(scores), -1)), *states, scale=1, visible=scores
            )
        return output


class T5Runner(Runner):
    """Runs T5's stock layers as straight-line code, since its own pass cannot keep packed rows apart."""

    def __init__(
        self, weights: Weights, max_edits: int, cache_pages: int, batch_tokens: int | None = None
    ) -> None:
        super().__init__(weights, max_edits, cache_pages, batch_tokens)
        network: Any = self.weights.network
        self._encoder, self._decoder, context = network.encoder, network.decoder, self.model.context
        self._output_scale = self.model.stream.width**-0.5 if network.config.scale_decoder_outputs else 1

        def by_distance(stack: Any) -> Tensor:
            bias = stack.block[0].layer[0].SelfAttention.compute_bias
            return torch.cat([bias(context, 1)[0, :, 1:, 0].flip(1), bias(1, context)[0, :, 0]], dim=1)

        self._encoder_bias, self._decoder_bias = by_distance(self._encoder), by_distance(self._decoder)
        self._decoder_bias[:, context:] = -torch.inf
        self._no_bias = torch.zeros_like(self._encoder_bias[:1])

    @torch.inference_mode()
    def hidden_states(self, rows: Sequence[Row], observe: Observer | None = None) -> Tensor:
        """The decoder's last hidden states, [T, D], and zeros in the places of sources' tokens.

        A row that begins with the start token has an empty source. `observe` sees each stack by itself.
        """
        tokenizer, cache = self.model.tokenizer, None if rows[0].slots is None else self.cache
        sources, answers, places, total = _Line(), _Line(), list[int](), 0
        read, own, across = _Texts(), _Texts(), _Texts()
        for row in rows:
            cut = tokenizer.source_length(row.tokens) if row.slots is None else max(row.source - row.start, 0)
            if row.slots is None:
                source = sources.add(row.tokens[:cut] or tokenizer.suffix, row.edit)
                answer = answers.add(row.tokens[cut:], row.edit)
                source_keys, answer_keys = np.array(source), np.array(answer)
            else:
                source = sources.add(row.tokens[:cut], row.edit, row.slots[:cut])
                answer = answers.add(row.tokens[cut:], row.edit, row.slots[row.start + cut :])
                source_keys, answer_keys = row.slots[: row.source], row.slots[row.source :]
            if source:
                read.append((source, np.array(source)))
            if answer:
                own.append((answer, answer_keys))
                across.append((answer, source_keys))
            places += range(total + cut, total := total + len(row.tokens))

        result = torch.zeros(total, self.model.stream.width, device=self.device, dtype=self.dtype)
        encoded = self._encode(sources, read, observe) if read else None
        if own:
            to_own = _Attention(own, self._decoder_bias, cache, answers.slots)
            to_source = _Attention(across, self._no_bias, cache, sources.slots)
            result[places] = self._decode(answers, to_own, encoded, to_source, observe)
        return result

    def block_by_block(self, texts: Sequence[Sequence[int]]) -> Callable[[int, Observer], None]:
        """Begin a pass of the encoder alone, whose units are the ones that are ranked."""
        line = _Line()
        places = [line.add(text, None) for text in texts]
        hidden = self._embedded(self._encoder, line)

        @torch.inference_mode()
        def advance(block: int, observe: Observer) -> None:
            # Built anew, since the scores' bias for all texts would take more memory than their states.
            attention = _Attention([(its, np.array(its)) for its in places], self._encoder_bias)
            with self.network.observed(observe, len(line.tokens)):
                hidden.copy_(self._encoder_block(block, hidden, attention))

        return advance

    def _encode(self, line: _Line, texts: _Texts, observe: Observer | None) -> Tensor:
        attention, hidden = _Attention(texts, self._encoder_bias), self._embedded(self._encoder, line)
        with self._edited(line, observe):
            for block in range(len(self._encoder.block)):
                hidden = self._encoder_block(block, hidden, attention)
        encoded: Tensor = self._encoder.final_layer_norm(hidden)
        return encoded

    def _encoder_block(self, number: int, hidden: Tensor, attention: _Attention) -> Tensor:
        path, (first, last) = f"encoder.block.{number}", self._encoder.block[number].layer
        z = first.layer_norm(hidden)
        hidden = hidden + self._attend(
            f"{path}.layer.0.SelfAttention", first.SelfAttention, number, z, z, attention
        )
        return hidden + self._feed_forward(f"{path}.layer.1", last, hidden)

    def _decode(
        self,
        line: _Line,
        own: _Attention,
        encoded: Tensor | None,
        across: _Attention,
        observe: Observer | None,
    ) -> Tensor:
        """Run the decoder, giving [T, D]. `encoded` has the states of sources that are not yet cached."""
        stream = self.model.stream
        with self._edited(line, observe):
            hidden = self.network.at_site(stream.embedding, self._embedded(self._decoder, line))
            for number, (norm, output) in enumerate(zip(stream.norms, stream.outputs, strict=True)):
                first, middle, last = self._decoder.block[number].layer
                z = self.network.at_site(norm, first.layer_norm(hidden))
                hidden = hidden + self._attend("", first.SelfAttention, number, z, z, own)
                z = middle.layer_norm(hidden)
                hidden = hidden + self._attend("", middle.EncDecAttention, number, z, encoded, across)
                hidden = self.network.at_site(output, hidden + self._feed_forward("", last, hidden))
        states: Tensor = self._decoder.final_layer_norm(hidden)[0, : len(line.tokens)] * self._output_scale
        return states

    def _attend(
        self, path: str, layers: Any, block: int, z: Tensor, seen: Tensor | None, attention: _Attention
    ) -> Tensor:
        def by_head(name: str, x: Tensor) -> Tensor:
            return self._linear(path, layers, name, x).reshape(x.shape[1], self.model.heads, -1)

        query = by_head("q", z)
        key, value = (query[:0] if seen is None else by_head(name, seen) for name in "kv")
        return self._linear(path, layers, "o", attention(block, query, key, value).flatten(1)[None])

    def _feed_forward(self, path: str, layer: Any, hidden: Tensor) -> Tensor:
        path, layers, z = f"{path}.DenseReluDense", layer.DenseReluDense, layer.layer_norm(hidden)
        if hasattr(layers, "wi"):
            wide = layers.act(self._linear(path, layers, "wi", z))
        else:
            wide = layers.act(self._linear(path, layers, "wi_0", z)) * self._linear(path, layers, "wi_1", z)
        return self._linear(path, layers, "wo", wide)

    def _linear(self, path: str, layers: Any, name: str, x: Tensor) -> Tensor:
        """Run one of a module's linear layers. Only the encoder's modules have a `path`, and units."""
        z: Tensor = getattr(layers, name)(x)
        return (
            self.network.at_site(site, z) if (site := self.model.units.by_name.get(f"{path}.{name}")) else z
        )

    def _embedded(self, stack: Any, line: _Line) -> Tensor:
        tokens = line.tokens + [0] * self.weights.device.padding(len(line.tokens))
        embedded: Tensor = stack.embed_tokens(torch.tensor([tokens], device=self.device))
        return embedded

    @contextmanager
    def _edited(self, line: _Line, observe: Observer | None) -> Iterator[None]:
        count = len(line.tokens)
        edits = self.buffers.bind(line.edits + [None] * self.weights.device.padding(count))
        with self.network.edited(edits), self.network.observed(observe, count):
            yield
