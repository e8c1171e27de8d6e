"""The baseline: the paper's method on stock transformers, in float32, with hooks and scikit-learn."""

import random
import time
from collections import defaultdict
from contextlib import ExitStack

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

PADDED_LENGTH = 128
BATCH = 8


class Recipe:
    def __init__(self, name):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(self.device)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.tokenizer.pad_token = self.tokenizer.eos_token

    def ranking_seconds(self, positives, negatives, sentences=128, units=2000):
        """Seconds for the responses and for AP, each timed on a sample and scaled to the whole."""
        texts = [text.strip() for text in positives + negatives]
        sample = random.Random(0).sample(texts, sentences)
        self._responses(sample[:BATCH])  # to warm up
        started = time.perf_counter()
        z = np.concatenate([self._responses(sample[at : at + BATCH]) for at in range(0, sentences, BATCH)])
        forward = (time.perf_counter() - started) * len(texts) / sentences

        # AP must see a whole column of distinct values: the sampled responses, drawn again with jitter.
        rng = np.random.default_rng(0)
        columns = z[rng.integers(sentences, size=len(texts))][:, rng.choice(z.shape[1], units)].T
        columns = (columns + rng.normal(0, 0.01, columns.shape)).astype(np.float32)
        labels = np.arange(len(texts)) < len(positives)
        started = time.perf_counter()
        for column in columns:
            average_precision_score(labels, column)
        return forward, (time.perf_counter() - started) * z.shape[1] / units

    @torch.inference_mode()
    def _responses(self, texts):
        batch = self.tokenizer(
            texts, padding="max_length", truncation=True, max_length=PADDED_LENGTH, return_tensors="pt"
        ).to(self.device)
        padding, pooled = batch.attention_mask[:, :, None] == 0, []
        with ExitStack() as hooks:
            for module in self.model.modules():
                if isinstance(module, Conv1D):
                    hook = module.register_forward_hook(
                        lambda _, __, z: pooled.append(z.masked_fill(padding, -torch.inf).amax(dim=1))
                    )
                    hooks.enter_context(hook)
            self.model.base_model(**batch, use_cache=False)
        return torch.cat(pooled, dim=1).cpu().numpy()

    @torch.inference_mode()
    def generate(self, prompt, experts, max_tokens):
        """One request, and how many tokens it wrote. Hooks are shared, so requests can only take turns."""
        by_layer = defaultdict(dict)
        for expert in experts:
            by_layer[expert["layer"]][expert["unit"]] = expert["on_mean"]
        inputs = self.tokenizer(prompt, return_tensors="pt").to(self.device)
        with ExitStack() as hooks:
            for layer, values in by_layer.items():
                hooks.enter_context(
                    self.model.get_submodule(layer).register_forward_hook(self._setter(values))
                )
            output = self.model.generate(
                **inputs,
                do_sample=True,
                top_k=10,
                max_new_tokens=max_tokens,
                pad_token_id=self.tokenizer.eos_token_id,
            )
        return output.shape[1] - inputs.input_ids.shape[1]

    def _setter(self, values):
        units = torch.tensor(list(values), device=self.device)
        means = torch.tensor(list(values.values()), device=self.device)

        def hook(_, __, z):
            z[..., units] = means

        return hook
