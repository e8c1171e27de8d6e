"""The mean KL divergence from float32's next-token distribution, on WikiText-2."""

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.data import wikitext
from trimtab.engine.attention import Row
from trimtab.engine.cache import PAGE
from trimtab.engine.runner import Runner
from trimtab.model.loading import load_model

TEXTS, TOKENS = 32, 128


@torch.inference_mode()
def main(options):
    model = load_model(options.model, dtype=options.dtype)
    runner = Runner(model, TEXTS, 1 + TEXTS * TOKENS // PAGE)
    stock = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(model.device)
    encoded = map(model.tokenizer.encode, wikitext(options.data))
    texts = [tokens[:TOKENS] for tokens in encoded if len(tokens) >= TOKENS][:TEXTS]
    slots = PAGE + np.arange(TEXTS * TOKENS).reshape(TEXTS, TOKENS)
    steps = [
        runner.forward([Row([text[at]], None, its[: at + 1]) for text, its in zip(texts, slots, strict=True)])
        for at in range(TOKENS)
    ]
    divergences = []
    for text, stepped in zip(texts, torch.stack(steps, dim=1), strict=True):
        exact = stock(torch.tensor([text], device=model.device)).logits[0].log_softmax(dim=1)
        ours = (model.head(hidden).log_softmax(dim=1) for hidden in (stepped, runner.forward([Row(text)])))
        divergences.append([(exact.exp() * (exact - one)).sum(dim=1).mean().item() for one in ours])
    print(
        "{}: {:.5f} a token at a time, {:.5f} in one pass".format(
            model.precision, *np.mean(divergences, axis=0)
        )
    )
