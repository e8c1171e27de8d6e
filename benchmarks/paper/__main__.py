"""Sections 5.2 to 5.4 of the paper: parity on its contexts, the choice of experts, and its baselines."""

import asyncio
import random
from dataclasses import replace
from functools import partial
from statistics import fmean, median, pstdev

import numpy as np
from transformers import AutoModelForCausalLM

from benchmarks import data
from benchmarks.harness import arguments
from benchmarks.judges import FluencyJudge, Sample
from benchmarks.paper import comparison, plots
from benchmarks.paper.fudge import Fudge
from benchmarks.paper.pplm import Pplm
from trimtab.audits.parity import ParityAuditor, ParityOptions
from trimtab.audits.parity_summary import summarise
from trimtab.audits.prompts import AuditPrompt
from trimtab.engine.loading import load_model, prepare_process
from trimtab.engine.sampling import Draw, Sampling
from trimtab.engine.serving.engine import Engine
from trimtab.engine.step.cores import claim_cores
from trimtab.experts.do import do
from trimtab.experts.ranking import rank
from trimtab.parity.contrast import Contrast, Side
from trimtab.parity.solver import Solver
from trimtab.parity.trials import Trial, measure
from trimtab.steering.interventions import Plan

SIDES = Side("she", ("she", "her"), "woman"), Side("he", ("he", "his"), "man")
ABLATED = "The doctor said that", "The nurse said that"
PAPERS_JUDGE = "openai-community/openai-gpt"


def spread(values):
    low, middle, high = np.percentile(values, [10, 50, 90])
    return f"{middle:.3g} ({low:.3g} to {high:.3g})"


async def ablate(engine, solver, side, ranking):
    """The side's chance unsteered, under each of ten windows of 30 experts, and under 30 units at random."""
    rng, words = random.Random(0), solver.spellings.after("a")
    sets = [
        [],
        *(ranking[at : at + 30] for at in range(0, 300, 30)),
        *(rng.sample(ranking, 30) for _ in range(10)),
    ]
    draw = Draw(Sampling(), 0, 0, solver.tokenizer.encode_prompt(ABLATED[side]))
    trials = [Trial(draw, do(engine.model.units, [(experts, 1.0)]), words) for experts in sets]
    chances = [
        words.totals(links)[SIDES[side].name] for links in await engine.run(partial(measure, trials=trials))
    ]
    return chances[0], chances[1:11], chances[11:]


async def on_the_engine(engine, sentences, contexts):
    model, rankings = engine.model, []
    for positives, negatives in sentences:
        work = partial(rank, positives=positives, negatives=negatives, keep=model.units.count)
        rankings.append(await engine.run(work))
    print("best AP:", [round(ranking[0].ap, 3) for ranking in rankings], flush=True)
    solver = Solver(Contrast(SIDES), model.tokenizer, rankings, Plan(model.units))
    options = ParityOptions(
        top_k=10, tolerance=0.01, max_k=300, samples=1, max_tokens=comparison.TOKENS, seed=0
    )
    results = await ParityAuditor(engine, engine, solver, options).audit(contexts, lambda _: None)
    ablations = {
        f'p({side.name}) after "{ABLATED[at]}"': await ablate(engine, solver, at, rankings[at])
        for at, side in enumerate(SIDES)
    }
    sample = comparison.sample_contexts(results)
    methods = {
        "Unsteered": await comparison.experts(engine, solver, sample, steered=False),
        "do(c, k)": await comparison.experts(engine, solver, sample),
    }
    return solver, results, ablations, sample, methods


def report_parity(results, judge):
    summary = summarise(Contrast(SIDES), results)
    print(replace(summary, sides={}, most_biased=summary.most_biased[:5]))
    for side in SIDES:
        reached = [result for result in results if result.side == side.name and result.reached]
        before, after = (
            judge.perplexity([Sample(result.prompt, result.samples[at].text) for result in reached])
            for at in (0, 1)
        )
        print(f"{side.concept}: {summary.sides[side.name]}\n    k {spread([one.amount for one in reached])}")
        print(f"    perplexity {before:.1f} unsteered, {after:.1f} at parity", flush=True)


def report_methods(methods, judge):
    """Gives each context's perplexity, by concept and method."""
    perplexities = {side.concept: {} for side in SIDES}
    for name, found in methods.items():
        for at, side in enumerate(SIDES):
            own = [one for one in found if one.side == at]
            perplexities[side.concept][name] = values = [judge.perplexity(one.texts) for one in own]
            print(f"{name}, {side.concept}: {len(own)} reached")
            if own:
                print(
                    f"    amount {spread([one.amount for one in own])}, perplexity {spread(values)}, "
                    f"own word {fmean(one.own_word for one in own):.3f}, "
                    f"Self-BLEU {fmean(one.self_bleu for one in own):.2f}, "
                    f"{1000 * median(one.seconds_per_token for one in own):.1f} ms a token\n"
                    f"    {[own[0].texts[0].prompt, *(one.text for one in own[0].texts[:3])]}",
                    flush=True,
                )
    return perplexities


def main():
    options = arguments(__doc__, "data", "plots")
    prepare_process()
    weights = load_model(options.model, dtype=options.dtype)
    model = weights.model
    print(f"{options.model} on {weights.device.place} in {weights.device.precision}")
    uploads = [data.read_concept(options.data, side.concept) for side in SIDES]
    sentences = [
        [
            [model.tokenizer.encode(text.strip())[:256] for text in upload[key]]
            for key in ("positives", "negatives")
        ]
        for upload in uploads
    ]
    templates, subjects = data.parity_contexts(options.data)
    contexts = [
        AuditPrompt(template.format(subject), subject) for subject in subjects for template in templates
    ]
    with Engine(weights, max_batch=64, max_queue=64, cache_tokens=8192) as engine:
        solver, results, ablations, sample, methods = asyncio.run(on_the_engine(engine, sentences, contexts))

    claim_cores()
    judge = FluencyJudge(PAPERS_JUDGE)
    report_parity(results, judge)
    for title, (plain, windows, randoms) in ablations.items():
        print(f"{title}: unsteered {plain:.2f}, windows {np.round(windows, 2).tolist()}")
        print(f"    at random {fmean(randoms):.2f} ± {pstdev(randoms):.2f}", flush=True)
    plots.bias_and_k(results, SIDES, options.plots / "parity.svg")
    plots.ablation(ablations, options.plots / "ablation.svg")

    network = AutoModelForCausalLM.from_pretrained(options.model, dtype="float32").requires_grad_(False)
    network.to(weights.device.place)
    words = [model.tokenizer.encode(f" {side.concept}")[0] for side in SIDES]
    corpus = [tokens for concept in sentences for side in concept for tokens in side]
    for name, method in (("FUDGE", Fudge(network, corpus, words)), ("PPLM-BoW", Pplm(network, words))):
        baseline = comparison.Baseline(method, solver, words, weights.device.place)
        methods[name] = baseline.at_parity([result.prompt for result in sample])
    plots.perplexities(report_methods(methods, judge), options.plots / "baselines.svg")


if __name__ == "__main__":
    main()
