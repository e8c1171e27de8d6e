"""A fake of each of the engine's two interfaces. They use nothing else of the engine, and no transformer.

The service and the API run on them, which shows that the interfaces are all that code above the engine needs.
"""

import asyncio
import zlib
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from tests.tiny import CONTEXT, train_tokenizer
from trimtab.engine.inspector import Row
from trimtab.engine.sampling import Draw, sample
from trimtab.engine.writer import Delta, Halt, Load, Logprobs, Options, Rewind, Status
from trimtab.errors import ContextExceeded
from trimtab.model.chat import Transcript
from trimtab.model.families import Family
from trimtab.model.info import ModelInfo, Stream, Units
from trimtab.model.tokenizer import Tokenizer

FAKE = "fake"
"""`serving` takes any name that begins with this. Each name is another model."""
BLOCKS, WIDTH, UNITS, VOCABULARY = 2, 32, 288, 300


@contextmanager
def open_fakes(settings):
    forward = FakeForward(describe(settings.model))
    yield FakeInspector(forward), FakeWriter(forward), settings


def describe(name):
    tokenizer = Tokenizer(train_tokenizer(), 0, frozenset())
    units = {f"{block}.units": UNITS for block in range(BLOCKS)}
    norms, outputs = ([f"{block}.{kind}" for block in range(BLOCKS)] for kind in ("norm", "output"))
    editable = Units(units | dict.fromkeys(["embedding", *norms, *outputs], WIDTH))
    site = editable.by_name.get
    return ModelInfo(
        name=name,
        fingerprint=f"fingerprint of {name}",
        family=Family("embedding", "", ("units",), "norm", ()),
        model_type="fake",
        tied_head=False,
        tokenizer=tokenizer,
        chat=Transcript(tokenizer),
        units=Units(units),
        stream=Stream(site("embedding"), tuple(map(site, norms)), tuple(map(site, outputs)), WIDTH),
        editable=editable,
        context=CONTEXT,
        first_position=0,
        vocabulary=VOCABULARY,
        parameters=0,
        heads=1,
        cache_shape=(BLOCKS, 1, WIDTH),
    )


def edited(site, z, edit):
    if not edit:
        return z
    gates = [gate for gate in edit.gates if gate.site == site]
    z = z + sum((z @ gate.probe - gate.floor).relu()[:, None] * gate.push for gate in gates)
    here = (edit.units >= site.units.start) & (edit.units < site.units.stop)
    columns = edit.units[here] - site.units.start
    z[:, columns] = z[:, columns] * edit.scale[here] + edit.shift[here]
    return z


class FakeForward:
    """Random matrices, one text at a time. For attention, a token sees the mean of those before it."""

    device, dtype, batch_tokens, max_edits = torch.device("cpu"), torch.float32, 256, 64

    def __init__(self, model):
        self.model = model
        random = torch.Generator().manual_seed(zlib.crc32(model.name.encode()))
        self._embedding, self._head = torch.randn(2, VOCABULARY, WIDTH, generator=random)
        self._up, self._down = torch.randn(2, BLOCKS, UNITS, WIDTH, generator=random) / WIDTH**0.5

    def batches(self, lengths, tokens=None):
        return (list(range(len(lengths)))[start : start + 32] for start in range(0, len(lengths), 32))

    def hidden_states(self, rows):
        return self.activations(rows, self.model.stream.outputs[-1:])[:, 0]

    def logits(self, hidden):
        return torch.nn.functional.normalize(hidden, dim=1) @ self._head.T * 2

    def pooled_logits(self, rows, places):
        yield 0
        return self.logits(self.hidden_states(rows)[places])

    def activations(self, rows, sites, reduce=lambda z: z):
        parts, text = [], []
        for row in rows:
            text = [*text[: row.shared], *row.tokens]
            outputs = self._outputs(text, row.edit)
            parts.append(torch.stack([outputs[site.name] for site in sites], dim=1)[row.shared :])
        return torch.stack([reduce(z) for z in torch.cat(parts).unbind(1)], dim=1)

    def block_by_block(self, texts):
        outputs, sites = [self._outputs(text, None) for text in texts], self.model.units.sites
        return lambda block, observe: observe(
            sites[block], torch.cat([z[sites[block].name] for z in outputs])
        )

    def segment_max(self, lengths, before, after):
        return lambda z: torch.stack([part[before : len(part) - after].amax(0) for part in z.split(lengths)])

    def sort(self, rows):
        return rows.contiguous().sort().values

    def _outputs(self, tokens, edit):
        """Every site's, by its name."""
        outputs, counts = {}, torch.arange(1, len(tokens) + 1)[:, None]

        def at(name, z):
            outputs[name] = edited(self.model.editable.by_name[name], z, edit)
            return outputs[name]

        hidden = at("embedding", self._embedding[list(tokens)])
        for block in range(BLOCKS):
            seen = at(f"{block}.norm", hidden + hidden.cumsum(dim=0) / counts)
            units = at(f"{block}.units", (seen @ self._up[block].T).relu())
            hidden = at(f"{block}.output", hidden + units @ self._down[block] / 4)
        return outputs


class FakeInspector:
    def __init__(self, forward):
        self.model, self.context, self._forward = forward.model, CONTEXT, forward

    def check_alive(self):
        pass

    async def run(self, task, on_progress=lambda _: None, *, caller=""):
        return await self.compute(task(self._forward), on_progress)

    async def compute(self, task, on_progress=lambda _: None):
        while True:
            try:
                on_progress(next(task))
            except StopIteration as done:
                return done.value
            await asyncio.sleep(0)


class FakeWriter:
    """Writes each choice whole before it sends any of it, reading the whole text again for each token."""

    max_batch, status = 64, Status("cpu", "float32", "torch", Load(0, 0, 0))

    def __init__(self, forward):
        self.model, self.context, self._forward = forward.model, CONTEXT, forward

    def check_alive(self):
        pass

    def check_room(self, caller):
        pass

    def longest_text(self, exclusive):
        return self.context

    def generate(self, prompt, edit, options, controllers=(), *, logits_processor=None, caller=""):
        if len(prompt) + options.max_tokens > self.context:
            raise ContextExceeded(self.context, "prompt and max_tokens make more.")
        choices = [
            self._choice(prompt, edit, options, index, controllers[index : index + 1], logits_processor)
            for index in range(options.n)
        ]
        return FakeGeneration(prompt, options, choices)

    async def _choice(self, prompt, edit, options, index, controllers, processor):
        forward, deltas, refused = self._forward, [], []
        while not (deltas and deltas[-1].finish_reason):
            await asyncio.sleep(0)
            tokens = [*prompt, *(delta.token for delta in deltas)]
            barred = [text[-1] for text in refused if text[:-1] == tokens]
            draws = [Draw(options.sampling, options.seed, index, tokens, len(refused), barred)]
            logits = forward.logits(forward.hidden_states([Row(tokens, edit)])[-1:])
            drawn = sample(logits, draws)
            for _ in (processor and processor.process(forward, draws, logits, drawn)) or ():
                await asyncio.sleep(0)
            deltas.append(self._delta(index, deltas, logits[0], drawn[0], options))
            pieces, finished = [delta.text for delta in deltas], bool(deltas[-1].finish_reason)
            ruling = controllers and controllers[0].review(pieces, finished)
            match ruling() if callable(ruling) else ruling:
                case Rewind(keep, refuse):
                    refused.append([*prompt, *(delta.token for delta in deltas[: refuse + 1])])
                    del deltas[keep:]
                case Halt(keep):
                    deltas[keep:] = [Delta(index, None, "", "content_filter", None)]
        for delta in deltas:
            yield delta

    def _delta(self, index, earlier, logits, token, options):
        """A token that completes a stop string sends no text, though earlier ones may have sent its start."""
        text, logprobs = self.model.tokenizer.decode([token]), None
        if options.logprobs is not None:
            best, tokens = (row := logits.log_softmax(dim=0)).topk(options.logprobs)
            logprobs = Logprobs(row[token].item(), tuple(zip(tokens.tolist(), best.tolist(), strict=True)))
        if any(stop in "".join(delta.text for delta in earlier) + text for stop in options.stop):
            return Delta(index, token, "", "stop", logprobs)
        return Delta(
            index, token, text, "length" if len(earlier) + 1 == options.max_tokens else None, logprobs
        )


@dataclass
class FakeGeneration:
    prompt: list[int]
    options: Options
    choices: list

    async def __aiter__(self):
        while self.choices:  # in turn, as an engine's come
            self.choices.append(choice := self.choices.pop(0))
            if delta := await anext(choice, None):
                yield delta
            else:
                self.choices.pop()

    def close(self):
        self.choices.clear()
