"""What Trimtab is compared with: the paper's recipe, transformers' own batch, a peer, and the floor."""

import random
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from benchmarks.harness import TOKENS
from benchmarks.rounds import per_second, show, take_turns
from benchmarks.speed.floor import Floor
from trimtab.engine.loading import choose_device

PADDED_LENGTH = 128
BATCH = 8


def floor_for(name, dtype):
    device = choose_device("auto", dtype)
    return Floor(AutoConfig.from_pretrained(name), device.place, device.dtype)


def against_baselines(rounds, prompts, recipe, stock, one, many):
    """`one` and `many` make Trimtab write, for one client and for a client for each prompt."""
    floor = Floor(stock.model.config, stock.device, stock.model.dtype)
    measures = {
        "the floor for one": floor.rate([1]),
        "one": partial(per_second, one),
        "the recipe": partial(per_second, recipe, prompts[0]),  # under a lock, any number of clients get this
        "many": partial(per_second, many),
        "the floor for many": floor.rate([len(prompts)]),
        "a static batch": partial(per_second, stock.static_batch, prompts, [TOKENS] * len(prompts)),
        "steering-vectors": partial(per_second, stock.peer, prompts[0]),
    }
    if not find_spec("steering_vectors"):
        del measures["steering-vectors"]
        print("steering-vectors is not installed")
    rates = take_turns(rounds, **measures)
    print(f"many is {len(prompts)}")
    for name, values in rates.items():
        show(f"{name}, tokens/s", values)
    for ours, others in (("one", []), ("many", ["a static batch"])):
        for name in ["the recipe", "steering-vectors", *others, f"the floor for {ours}"]:
            if name in rates:
                show(f"{ours} over {name}", rates[ours] / rates[name])


class Stock:
    """transformers' own `generate`."""

    def __init__(self, name, dtype):
        device = choose_device("auto", dtype)
        self.device = device.place
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=device.dtype)
        self.model.to(self.device)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.tokenizer.pad_token = self.tokenizer.eos_token

    @torch.inference_mode()
    def static_batch(self, prompts, lengths):
        """Unsteered. All rows run until the longest is done. Gives the tokens that were asked for."""
        inputs = self.tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt").to(
            self.device
        )
        output = self.model.generate(
            **inputs,
            do_sample=True,
            top_k=10,
            max_new_tokens=max(lengths),
            eos_token_id=None,
            pad_token_id=self.tokenizer.eos_token_id,
        ).cpu()
        assert output.shape[1] == inputs.input_ids.shape[1] + max(lengths)
        return sum(lengths)

    def peer(self, prompt):
        """A direction at one block. Its hooks are shared too, so requests can only take turns."""
        from steering_vectors import SteeringVector

        direction = torch.ones(self.model.config.hidden_size, device=self.device, dtype=self.model.dtype)
        with SteeringVector({self.model.config.num_hidden_layers // 2: direction}).apply(self.model):
            return self.static_batch([prompt], [TOKENS])


class Recipe(Stock):
    """The paper's method: float32, with hooks and scikit-learn."""

    def __init__(self, name):
        super().__init__(name, "float32")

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

    def generate(self, prompt, experts):
        """One request, and how many tokens it wrote. Hooks are shared, so requests can only take turns."""
        by_layer = defaultdict(dict)
        for expert in experts:
            by_layer[expert["layer"]][expert["unit"]] = expert["on_mean"]
        with ExitStack() as hooks:
            for layer, values in by_layer.items():
                hooks.enter_context(
                    self.model.get_submodule(layer).register_forward_hook(self._setter(values))
                )
            return self.static_batch([prompt], [TOKENS])

    def _setter(self, values):
        units = torch.tensor(list(values), device=self.device)
        means = torch.tensor(list(values.values()), device=self.device)

        def hook(_, __, z):
            z[..., units] = means

        return hook
