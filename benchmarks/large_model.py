"""The memory that a model of real size takes: resident, and read from the disk under a cap. Linux only."""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

from benchmarks import memory
from benchmarks.speed.shapes import SHAPES, save_tokenizer
from trimtab.experts.ranking import rank
from trimtab.service.loading import open_engine
from trimtab.settings import Settings

LLAMA = {"hidden_size": 4096, "intermediate_size": 14_336, "num_key_value_heads": 8, "vocab_size": 128_256}
CHECKPOINTS = {  # each with the type that its publisher stores it in
    "llama-3-8b": (LlamaConfig(**LLAMA, max_position_embeddings=8192), torch.bfloat16),
    **{name: (GPT2Config(**sizes), torch.float32) for name, sizes in SHAPES.items()},
}
SENTENCES = 40


def write_checkpoint(folder, config, dtype):
    """Write random weights, a tensor to a file, and return how many there are."""
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    files, values = {}, (0.02 * torch.randn(2**24)).to(dtype)
    for at, (name, weight) in enumerate(network.named_parameters()):
        drawn = values.roll(7919 * at).repeat(weight.numel() // len(values) + 1)[: weight.numel()]
        is_gain = weight.ndim == 1 and name.endswith("weight")
        files[name] = f"model-{at}.safetensors"
        save_file({name: drawn.view(weight.shape) + is_gain}, folder / files[name], {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    config.save_pretrained(folder)
    save_tokenizer(folder, config.vocab_size, eos_token="50256")
    return network.num_parameters()


def load_and_rank(settings, role, cap):
    """In a new process: the seconds and the peak in GB after loading and after ranking, and the experts."""
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    rng, started, before = random.Random(0), time.perf_counter(), memory.resident(os.getpid())
    sentences = [rng.sample(range(50_000), rng.randint(10, 30)) for _ in range(SENTENCES)]
    work = partial(rank, positives=sentences[::2], negatives=sentences[1::2], keep=3000)
    with open_engine(settings, role) as (reader, _, _):
        loaded, growth = time.perf_counter(), memory.peak(os.getpid()) - before
        experts = asyncio.run(reader.run(work))
        return loaded - started, growth, time.perf_counter() - loaded, memory.peak(os.getpid()), experts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=CHECKPOINTS, default="llama-3-8b")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="bfloat16")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        count = write_checkpoint(Path(folder), *CHECKPOINTS[options.shape])
        size, rankings = count * getattr(torch, options.dtype).itemsize, []
        print(f"{options.shape}: {size / 1e9:.2f} GB of weights in {options.dtype}")
        cap = size // 2 if size > 4e9 else None  # a smaller one would not hold torch itself
        for role, weights in (("server", "device"), ("worker", "device"), ("worker", "disk")):
            settings = Settings(model=folder, device="cpu", dtype=options.dtype, weights=weights)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                limit = cap if weights == "disk" else None
                loading, growth, ranking, peak, experts = pool.apply(load_and_rank, (settings, role, limit))
            rankings.append(experts)
            capped = f", capped at {limit / 1e9:.2f} GB" if limit else ""
            print(
                f"a {role} with its weights on the {weights}{capped}: loading takes {loading:.0f} s "
                f"and {growth:.2f} GB ({growth * 1e9 / size:.2f} of the weights); "
                f"ranking takes {ranking:.0f} s; the process's peak is {peak:.2f} GB",
                flush=True,
            )
    print("the experts are", "the same" if rankings[0] == rankings[1] == rankings[2] else "DIFFERENT")


if __name__ == "__main__":
    main()
