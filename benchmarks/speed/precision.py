"""The mean KL divergence from float32's next-token distribution, on WikiText-2."""

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.data import wikitext
from trimtab.engine.attention import PAGE
from trimtab.engine.loading import load_model
from trimtab.engine.reader import Row
from trimtab.engine.runner import Runner
from trimtab.engine.sampling import Draw, Sampling

TEXTS, TOKENS = 32, 128


@torch.inference_mode()
def main(options):
    weights = load_model(options.model, dtype=options.dtype)
    model = weights.model
    runner = Runner(weights, TEXTS, 1 + TEXTS * TOKENS // PAGE)
    stock = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(weights.device.place)
    encoded = map(model.tokenizer.encode, wikitext(options.data))
    texts = [tokens[:TOKENS] for tokens in encoded if len(tokens) >= TOKENS][:TEXTS]
    slots = PAGE + np.arange(TEXTS * TOKENS).reshape(TEXTS, TOKENS)
    fast = weights.device.fast_steps(runner)
    execute = fast.execute if fast else runner.execute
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
            weights.device.precision, *np.mean(divergences, axis=0)
        )
    )
