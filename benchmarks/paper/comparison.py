"""do(c, k), FUDGE and PPLM-BoW at their parity points, on a sample of the contexts."""

import random
import time
from dataclasses import dataclass
from statistics import fmean

import torch
from sacrebleu import sentence_bleu

from benchmarks.judges import Sample
from trimtab.engine.writer import Options
from trimtab.parity.search import Measurement, Search
from trimtab.steering.samples import write

CONTEXTS, SAMPLES, TOKENS, TOP_K = 20, 10, 12, 10


@dataclass(frozen=True)
class AtParity:
    side: int
    gap: float
    amount: float
    own_word: float
    texts: list[Sample]
    seconds_per_token: float

    @property
    def self_bleu(self):
        """Each sample against the context's others, from 0 to 1. Lower is more varied."""
        texts = [one.text for one in self.texts]
        scores = (sentence_bleu(text, texts[:at] + texts[at + 1 :]) for at, text in enumerate(texts))
        return fmean(bleu.score for bleu in scores) / 100


def sample_contexts(results):
    """As many for each side, whether or not do(c, k) reached parity on them."""
    sides = ([result for result in results if result.side == name] for name in results[0].before)
    return [result for side in sides for result in random.Random(0).sample(side, min(CONTEXTS, len(side)))]


async def experts(engine, solver, results, steered=True):
    found = []
    for result in results:
        if result.reached or not steered:
            side, prompt = int(result.gap_before > 0), solver.tokenizer.encode_prompt(result.prompt)
            amount, own = (result.amount, result.own_word_after) if steered else (0, result.own_word_before)
            edit, first = solver.edit((0, amount) if side else (amount, 0)), len(found) * SAMPLES
            started = time.perf_counter()
            written = await write(
                engine, [(prompt, edit, Options(TOKENS, first + n)) for n in range(SAMPLES)]
            )
            seconds = (time.perf_counter() - started) / sum(len(one.tokens) for one in written)
            texts = [Sample(result.prompt, one.text) for one in written]
            found.append(AtParity(side, result.gap_before, amount, own, texts, seconds))
    return found


class Baseline:
    """Runs a method that has a `grid` and `steps` through the search that audits use."""

    def __init__(self, method, solver, own_words, device):
        self._method = method
        self._tokenizer = solver.tokenizer
        self._sides = [[word for (word,) in side] for side in solver.spellings.after("a").groups.values()]
        self._own_words = own_words
        self._device = device

    def at_parity(self, prompts):
        torch.manual_seed(0)
        return [found for prompt in prompts if (found := self._solve(prompt))]

    def _solve(self, prompt):
        (start,) = self._points(prompt, 0, [0.0])
        search = Search(self._method.grid, 0.01).run(start, width=6)
        try:
            amounts = next(search)
            while True:
                amounts = search.send(self._points(prompt, start.weaker, amounts))
        except StopIteration as done:
            if not done.value.reached:
                return None
            side, amount = start.weaker, done.value.best.amount

        started = time.perf_counter()
        steps = self._steps(prompt, side, [amount] * SAMPLES)
        chances = _top_k(next(steps))
        own, drawn = chances[0, self._own_words[side]].item(), [chances.multinomial(1)]
        while len(drawn) < TOKENS:
            drawn.append(_top_k(steps.send(drawn[-1])).multinomial(1))
        seconds = (time.perf_counter() - started) / (SAMPLES * TOKENS)
        texts = [
            self._tokenizer.decode(row).split("<|endoftext|>")[0] for row in torch.cat(drawn, 1).tolist()
        ]
        return AtParity(side, start.gap, amount, own, [Sample(prompt, text) for text in texts], seconds)

    def _steps(self, prompt, side, amounts):
        tokens = torch.tensor([self._tokenizer.encode_prompt(prompt)] * len(amounts), device=self._device)
        return self._method.steps(tokens, side, torch.tensor(amounts, device=self._device))

    def _points(self, prompt, side, amounts):
        chances = _top_k(next(self._steps(prompt, side, amounts)))
        rows = zip(amounts, chances, strict=True)
        return [
            Measurement(amount, tuple(row[words].sum().item() for words in self._sides))
            for amount, row in rows
        ]


def _top_k(logits):
    best, tokens = logits.topk(TOP_K)
    return torch.zeros_like(logits).scatter(1, tokens, best.softmax(dim=1))
