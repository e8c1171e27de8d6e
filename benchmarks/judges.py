"""Samples from the server, and measures of them that the product itself does not use."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import exp
from statistics import fmean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@dataclass(frozen=True)
class Sample:
    prompt: str
    text: str
    tokens: int = 0
    cut_short: bool = False
    trips: int = 0


def sample(server, prompts, **fields):
    """One continuation of each prompt, seeded by its index."""

    def one(seed, prompt):
        answer = server.call("POST", "/generate", {"prompt": prompt, "seed": seed, **fields})
        (choice,) = answer["choices"]
        trips = sum(guard["trips"] for guard in choice.get("guards", []))
        cut_short = choice["finish_reason"] == "content_filter"
        return Sample(prompt, choice["text"], answer["usage"]["completion_tokens"], cut_short, trips)

    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(one, range(len(prompts)), prompts))


def distinct_trigrams(samples):
    """The mean share of a sample's word trigrams that are distinct."""
    words = [one.text.split() for one in samples]
    trigrams = [list(zip(text, text[1:], text[2:], strict=False)) for text in words]
    return fmean(len(set(found)) / len(found) for found in trigrams if found)


def shape(samples):
    tokens = fmean(one.tokens for one in samples)
    return f"{tokens:.1f} tokens, {distinct_trigrams(samples):.3f} distinct trigrams"


class FluencyJudge:
    def __init__(self, name="HuggingFaceTB/SmolLM2-135M-Instruct"):
        self._tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.unk_token
        self._network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    @torch.inference_mode()
    def perplexity(self, samples):
        """Of all the continuations together, each after its prompt."""
        samples = sorted(samples, key=lambda one: len(one.prompt + one.text))
        losses = []
        for start in range(0, len(samples), 16):
            batch = samples[start : start + 16]
            texts = self._tokenizer(
                [one.prompt + one.text for one in batch], padding=True, return_tensors="pt"
            )
            scored = texts.attention_mask.bool()
            for row, one in zip(scored, batch, strict=True):
                row[: len(self._tokenizer(one.prompt).input_ids)] = False
            hidden = self._network.base_model(**texts).last_hidden_state[:, :-1][scored[:, 1:]]
            logits = self._network.lm_head(hidden)
            losses += torch.nn.functional.cross_entropy(
                logits, texts.input_ids[scored], reduction="none"
            ).tolist()
        return exp(fmean(losses))
