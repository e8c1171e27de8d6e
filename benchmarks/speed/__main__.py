"""Every figure of speed, each beside baselines from the same minute. Nothing else should be running."""

import argparse
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.harness import add_model
from trimtab.engine.loading import prepare_process
from trimtab.engine.step.cores import claim_cores

PARTS = {
    "serving": "generation over HTTP",
    "tenfold": "ten times the clients and texts",
    "ranking": "ranking football.json over HTTP, and generation beside it",
    "precision": "the distance from float32",
    "engine": "generation at the engine, with random weights: needs no web stack, network or data",
    "large": "ranking on gpt2-large's shape, in the same way",
    "classifier": "a classifier's passes, in the same way",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    listed = "; ".join(f"{name}, {what}" for name, what in PARTS.items())
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"All, or some of: {listed}")
    parser.add_argument("--data", type=Path, metavar="DIR", help="For ranking and precision")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the concepts here, for another run")
    add_model(parser)
    options = parser.parse_args()
    parts = options.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)}.")
    if not options.data and {"ranking", "precision"} & set(parts):
        parser.error("ranking and precision need --data.")
    prepare_process()
    claim_cores()  # for the baselines, which run on this thread
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for part in parts:
        print(f"\n== {part}", flush=True)
        import_module(f"benchmarks.speed.{part}").main(options)


if __name__ == "__main__":
    main()
