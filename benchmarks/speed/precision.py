"""The mean KL divergence from float32's next-token distribution, on WikiText-2."""

import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.data import wikitext
from trimtab.engine.backends.choosing import Backend
from trimtab.engine.inspector import Row
from trimtab.engine.loading import load_model
from trimtab.engine.sampling import Draw, Sampling
from trimtab.engine.step.attention import PAGE
from trimtab.engine.step.runner import Runner
from trimtab.settings import Settings

TEXTS, TOKENS = 32, 128


@torch.inference_mode()
def main(options):
    weights = load_model(options.model, dtype=options.dtype, cache=Settings().cache_dir)
    model = weights.model
    runner = Runner(weights, TEXTS, 1 + TEXTS * TOKENS // PAGE)
    stock = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(weights.device.place)
    encoded = map(model.tokenizer.encode, wikitext(options.data))
    texts = [tokens[:TOKENS] for tokens in encoded if len(tokens) >= TOKENS][:TEXTS]
    slots = PAGE + np.arange(TEXTS * TOKENS).reshape(TEXTS, TOKENS)
    backend = Backend(runner, True, lambda: None)
    while not backend.is_final:
        time.sleep(0.1)
        backend.update()
    execute = backend.steps.execute
    stepped = torch.empty(TEXTS, TOKENS, model.vocabulary, device=weights.device.place)
    for at in range(TOKENS):
        rows = [Row([text[at]], None, its[: at + 1]) for text, its in zip(texts, slots, strict=True)]
        stepped[:, at], _ = execute(rows, range(TEXTS), [Draw(Sampling(), 0, 0, [])] * TEXTS)
    divergences = []
    for text, its in zip(texts, stepped, strict=True):
        exact = stock(torch.tensor([text], device=weights.device.place)).logits[0].log_softmax(dim=1)
        ours = (
            logits.log_softmax(dim=1) for logits in (its, runner.logits(runner.hidden_states([Row(text)])))
        )
        divergences.append([(exact.exp() * (exact - one)).sum(dim=1).mean().item() for one in ours])
    print(
        "{}: {:.5f} a token at a time, {:.5f} in one pass".format(
            f"{weights.device.precision} on {backend.steps.backend}", *np.mean(divergences, axis=0)
        )
    )
