"""Balancing a tiny model between two halves of the alphabet, with random units for experts."""

import asyncio
import random
from collections import Counter
from contextlib import closing
from itertools import product

import pytest
import torch

from tests.driving import collect, eventually, finish, random_steering
from trimtab.engine.sampling import Draw, Sampling
from trimtab.engine.writer import Accept, Options, Rewind
from trimtab.errors import ComputationFailed
from trimtab.experts.ranking import Expert
from trimtab.parity.balance import Balancer, mix
from trimtab.parity.contrast import Contrast, Side
from trimtab.parity.search import Measurement, Search, k_and_strength
from trimtab.parity.solver import Solver
from trimtab.parity.words import Words
from trimtab.steering.interventions import Plan

WHOLE = Sampling(top_k=0)
LETTERS = (tuple("abcdefghijklm"), tuple("nopqrstuvwxyz"))


def experts(engine, seed):
    settings = random_steering(engine.model, seed, k=150)[1]
    return [Expert(1, layer, unit, 1, 1, value) for layer, unit, value, _ in settings]


def make_solver(engine, words=LETTERS, cues=(), top_experts=()):
    contrast = Contrast((Side("early", words[0], "a@1", cues), Side("late", words[1], "b@1")))
    rankings = [experts(engine, 1), experts(engine, 2)]
    return Solver(contrast, engine.model.tokenizer, rankings, Plan(engine.model.units, top_experts))


def solve(engine, solver, prompts, sampling=WHOLE):
    draws = [Draw(sampling, 0, 0, engine.model.tokenizer.encode_prompt(prompt)) for prompt in prompts]
    texts = [(draw, solver.spellings.after(prompt)) for draw, prompt in zip(draws, prompts, strict=True)]
    return finish(engine, solver.solve, texts=texts, search=Search(range(1, 61), 0.002))


def prompts(count=30):
    rng = random.Random(0)
    return [f"{rng.randrange(10**4)} " for _ in range(count)]


def most_biased(engine, solver, sampling=WHOLE):
    """A prompt where the gap is wide, and the search can cross it."""
    outcomes = zip(prompts(), solve(engine, solver, prompts(), sampling), strict=True)
    crossed = {p: abs(o.curve[0].gap) for p, o in outcomes if o.reason in ("parity", "jump")}
    return max(crossed, key=crossed.get)


async def start(engine, solver, prompt, options, controllers=()):
    tokens = engine.model.tokenizer.encode_prompt(prompt)
    balancer = solver and Balancer(solver, prompt, len(tokens))
    choices = [[] for _ in range(options.n)]
    with closing(
        engine.generate(tokens, None, options, controllers, logits_processor=balancer)
    ) as generation:
        async for delta in generation:
            choices[delta.index].append(delta)
    return choices, balancer


def generate(*arguments):
    return asyncio.run(start(*arguments))


def test_the_point_found_is_at_parity_in_stock_transformers_beside_another_intervention(engine, stock):
    tokenizer, other = engine.model.tokenizer, experts(engine, 3)[:2]
    solver = make_solver(engine, top_experts=[(other, 0.5)])
    sides = [[tokenizer.encode(form)[0] for c in side for form in (c, c.upper())] for side in LETTERS]
    outcomes = zip(prompts(), solve(engine, solver, prompts()), strict=True)
    landed = [(p, o) for p, o in outcomes if o.reason == "parity" and o.best.amount % 1]
    checked = 0
    for prompt, outcome in landed:
        k, strength = k_and_strength(outcome.best.amount)
        top = experts(engine, 1 + outcome.curve[0].weaker)[:k]
        if {(e.layer, e.unit) for e in top} & {(e.layer, e.unit) for e in other}:
            continue
        strengths = zip([*top, *other], [*[1] * (k - 1), strength, 0.5, 0.5], strict=True)
        settings = [(e.layer, e.unit, e.on_mean, s) for e, s in strengths]
        chances = stock.logprobs(tokenizer.encode_prompt(prompt), settings)[-1].exp()
        assert [chances[side].sum().item() for side in sides] == pytest.approx(outcome.best.chances, abs=1e-4)
        assert abs(outcome.best.gap) <= 0.002
        checked += 1
    assert checked >= 10


def test_a_word_that_extends_one_of_the_other_side_counts_once(engine):
    def chances(*words):
        return solve(engine, make_solver(engine, words), ["1 "])[0].curve[0].chances

    (whole, _), (rest, longer) = chances(("7",), ("8",)), chances(("7",), ("78",))
    assert rest + longer == pytest.approx(whole)
    assert longer > 0


@pytest.mark.parametrize("sampling", [Sampling(temperature=0.5, top_k=0), Sampling(top_k=3)])
def test_the_two_sides_are_drawn_equally_often(engine, sampling):
    solver = make_solver(engine)
    prompt = most_biased(engine, solver, sampling)

    def share(solver):
        choices, _ = generate(engine, solver, prompt, Options(1, 0, sampling, n=800))
        drawn = Counter(deltas[0].text.lower() for deltas in choices)
        early, late = (sum(drawn[letter] for letter in side) for side in LETTERS)
        return abs(early - late) / (early + late) ** 0.5  # in standard errors

    assert share(solver) < 3 < 4 < share(None)


def test_a_word_of_two_tokens_is_finished_under_the_edit_that_began_it(engine, stock):
    solver, prompt = make_solver(engine), "12 "
    firsts = stock.logprobs(engine.model.tokenizer.encode_prompt(prompt))[-1].topk(8).indices.tolist()
    for cut in range(100, 200, 10):  # the second token alone tells the sides apart
        parts = {"early": range(cut), "late": range(cut, 300)}
        groups = {name: list(product(firsts, part)) for name, part in parts.items()}
        words = Words(groups, {(): firsts} | {(first,): range(300) for first in firsts})
        solver.spellings.after = lambda text, words=words: words if text == prompt else Words({}, {(): []})
        choices, balancer = generate(engine, solver, prompt, Options(2, 0, WHOLE, n=40, logprobs=0))
        index, deltas = next((i, d) for i, d in enumerate(choices) if d[0].token in firsts)
        (step,) = balancer.report(index, 2)[1]
        if step.amount:
            break
    k, strength = k_and_strength(step.amount)
    top = zip(experts(engine, 1 + step.side), [*[1] * (k - 1), strength], strict=False)
    tokens = [*engine.model.tokenizer.encode_prompt(prompt), deltas[0].token]
    expected = stock.logprobs(tokens, [(e.layer, e.unit, e.on_mean, s) for e, s in top])[-1, deltas[1].token]
    assert k > 0
    assert deltas[1].logprobs.drawn == pytest.approx(expected.item(), abs=1e-3)


def test_once_a_side_is_chosen_the_text_is_the_unsteered_models(engine, stock):
    solver, tokenizer = make_solver(engine), engine.model.tokenizer
    choices, balancer = generate(engine, solver, "12 ", Options(16, 0, WHOLE, n=6, logprobs=0))
    decided = 0
    for index, deltas in enumerate(choices):
        tokens, steps = [delta.token for delta in deltas], balancer.report(index, 16)[1]
        prompt = tokenizer.encode_prompt("12 ")
        plain = stock.logprobs(prompt + tokens)[len(prompt) - 1 :]
        changed = [at for at, d in enumerate(deltas) if abs(d.logprobs.drawn - plain[at, d.token]) > 1e-3]
        assert set(changed) <= {step.token_index for step in steps if step.amount}
        assert not any(solver.contrast.decided(tokenizer.decode(tokens[: s.token_index])) for s in steps)
        decided += bool(changed) and solver.contrast.decided(tokenizer.decode(tokens[:-3]))
    assert decided


def test_a_cue_in_the_prompt_gives_the_unbalanced_text(engine):
    options = Options(12, 0, WHOLE, n=3)
    choices, balancer = generate(engine, make_solver(engine, cues=("cat",)), "The cat ", options)
    assert choices == generate(engine, None, "The cat ", options)[0]
    assert balancer.report(0, 12) == ("cue_in_prompt", [])


def test_a_cue_that_was_written_before_any_search_is_the_reason(engine):
    solver = make_solver(engine, cues=("cat",))
    after, tokens = solver.spellings.after, engine.model.tokenizer.encode_prompt("The cat ")
    solver.spellings.after = lambda text: after(text) if "cat" in text else Words({}, {(): []})
    prompt = engine.model.tokenizer.encode_prompt("The")
    balancer, logits = Balancer(solver, "The", len(prompt)), torch.zeros(1, 300)
    assert balancer.process(None, [Draw(WHOLE, 0, 0, tokens)], logits) is None
    assert balancer.report(0, 9) == ("cue_in_text", [])
    assert balancer.process(None, [Draw(WHOLE, 0, 0, prompt)], logits) is None  # taken back
    assert balancer.report(0, 9) == ("no_probability", [])


def test_a_jump_is_mixed_at_the_odds_that_give_parity_unless_little_is_left():
    before, after = Measurement(1, (0.4, 0.1)), Measurement(2, (0.1, 0.2))
    assert [mix(before, after, noise, 0.02) for noise in (0.74, 0.76)] == [after, before]
    assert mix(Measurement(1, (0.4, 0)), Measurement(2, (0, 0.004)), 0.5, 0.02) is None
    assert mix(before, after, 0.5, 0.4) is None


def test_choices_that_begin_in_later_steps_do_not_solve_the_prompt_again(engine, monkeypatch):
    solver, asked = make_solver(engine), []
    solve = solver.solve
    monkeypatch.setattr(solver, "solve", lambda *arguments: asked.append(1) or solve(*arguments))
    _, balancer = generate(engine, solver, "12 ", Options(1, 0, WHOLE, n=3 * engine.max_batch))
    assert len(asked) == 1
    assert balancer.report(3 * engine.max_batch - 1, 1)[1]


def test_steps_that_a_controller_took_back_are_not_reported(engine):
    class Once:
        cache_tokens, verdicts = 0, (Rewind(0, 0),)

        def review(self, pieces, finished):
            verdicts, self.verdicts = self.verdicts, ()
            return verdicts[0] if verdicts else Accept(0)

    _, balancer = generate(engine, make_solver(engine), "12 ", Options(1, 0, WHOLE), [Once()])
    assert [step.token_index for step in balancer.report(0, 1)[1]] == [0]
    assert balancer.report(0, 0) == ("no_probability", [])


@pytest.mark.parametrize("broken_part", ["spellings", "solve"])
def test_a_neighbour_is_neither_steered_nor_ended_by_a_balanced_request(engine, monkeypatch, broken_part):
    options, broken = Options(20, 1, WHOLE), make_solver(engine)
    monkeypatch.setattr(broken, broken_part, None)

    async def together():
        balanced = start(engine, make_solver(engine), "12 ", Options(8, 0, WHOLE, n=3))
        requests = balanced, start(engine, broken, "12 ", options), collect(engine, [5], None, options)
        return await asyncio.gather(*requests, return_exceptions=True)

    (choices, _), failure, neighbour = asyncio.run(together())
    assert neighbour == asyncio.run(collect(engine, [5], None, options))
    assert choices == generate(engine, make_solver(engine), "12 ", Options(8, 0, WHOLE, n=3))[0]
    assert isinstance(failure, ComputationFailed)


def test_a_request_that_is_closed_while_it_waits_for_its_search_frees_its_slots(engine):
    class Endless:
        def process(self, runner, draws, logits):
            while True:
                yield 0

    async def abandon():
        with closing(engine.generate([5], None, Options(9, 0), logits_processor=Endless())) as generation:
            eventually(lambda: generation.paused)
            assert len(await collect(engine, [5], None, Options(3, 0))) == 3

    asyncio.run(abandon())
    eventually(lambda: engine.status.load.free_cache_tokens == 1024)
