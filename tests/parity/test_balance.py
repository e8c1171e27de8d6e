"""Balancing a tiny model between two halves of the alphabet, with random units for experts."""

import asyncio
import random
from collections import Counter
from contextlib import closing
from itertools import product

import pytest
import torch
from scipy.stats import chisquare

from tests.driving import collect, eventually, finish, random_steering
from trimtab.engine.inspector import Row
from trimtab.engine.sampling import Draw, Sampling, sample
from trimtab.engine.writer import Accept, Options, Rewind
from trimtab.errors import ComputationFailed
from trimtab.experts.ranking import Expert
from trimtab.parity.balance import Balancer
from trimtab.parity.contrast import Contrast, Side
from trimtab.parity.search import Search, k_and_strength
from trimtab.parity.solver import Solver
from trimtab.parity.weights import redraw, weigh
from trimtab.parity.words import Words
from trimtab.steering.interventions import Plan

WHOLE = Sampling(top_k=0)
LETTERS = (tuple("abcdefghijklm"), tuple("nopqrstuvwxyz"))


def experts(engine, seed):
    settings = random_steering(engine.model, seed, k=150)[1]
    return [Expert(1, layer, unit, 1, 1, value) for layer, unit, value, _ in settings]


def make_solver(engine, words=LETTERS, cues=(), top_experts=(), shares=(None,) * 3):
    names = ("early", "late", "other")
    contrast = Contrast(
        tuple(
            Side(name, its, name, cues, share) for name, its, share in zip(names, words, shares, strict=False)
        )
    )
    rankings = [experts(engine, seed) for seed in (1, 2, 4)[: len(words)]]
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
    crossed = {
        p: abs(solver.contrast.gap(o.curve[0].chances)) for p, o in outcomes if o.reason in ("parity", "jump")
    }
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
    landed = [(p, o) for p, o in outcomes if o.reason == "parity" and sum(o.best.amounts) % 1]
    checked = 0
    for prompt, outcome in landed:
        k, strength = k_and_strength(sum(outcome.best.amounts))
        top = experts(engine, 2 if outcome.best.amounts[1] else 1)[:k]
        if {(e.layer, e.unit) for e in top} & {(e.layer, e.unit) for e in other}:
            continue
        strengths = zip([*top, *other], [*[1] * (k - 1), strength, 0.5, 0.5], strict=True)
        settings = [(e.layer, e.unit, e.on_mean, s) for e, s in strengths]
        chances = stock.logprobs(tokenizer.encode_prompt(prompt), settings)[-1].exp()
        assert [chances[side].sum().item() for side in sides] == pytest.approx(outcome.best.chances, abs=1e-4)
        assert abs(outcome.best.chances[0] - outcome.best.chances[1]) <= 0.002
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
        solver.spellings.after = lambda _, written, words=words: Words({}, {(): []}) if written else words
        choices, balancer = generate(engine, solver, prompt, Options(2, 0, WHOLE, n=40, logprobs=0))
        index, deltas = next((i, d) for i, d in enumerate(choices) if d[0].token in firsts)
        (step,) = balancer.report(index, 2)[1]
        if any(step.amounts):
            break
    k, strength = k_and_strength(sum(step.amounts))
    top = zip(experts(engine, 2 if step.amounts[1] else 1), [*[1] * (k - 1), strength], strict=False)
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
        assert set(changed) <= {step.token_index for step in steps if any(step.amounts)}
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
    tokens, drawn = engine.model.tokenizer.encode_prompt("The cat "), engine.model.tokenizer.encode("a")
    prompt = engine.model.tokenizer.encode_prompt("The")
    balancer, logits = Balancer(solver, "The", len(prompt)), torch.zeros(1, 300)
    assert balancer.process(None, [Draw(WHOLE, 0, 0, tokens)], logits, drawn) is None
    assert balancer.report(0, 9) == ("cue_in_text", [])
    assert balancer.process(None, [Draw(WHOLE, 0, 0, [*prompt, 1])], logits, [1]) is None  # taken back
    assert balancer.report(0, 9) == ("no_probability", [])


def test_weights_give_each_side_its_share_but_for_one_that_is_stuck_or_absent():
    sides = [{1: 0.3, 2: 0.1}, {3: 0.1}, {4: 0.02}, {5: 0.0}]
    assert weigh(sides, [0.1, 0.4, 0.3, 0.2], stuck={2}) == pytest.approx(
        {1: 0.25, 2: 0.25, 3: 4, 4: 1, 5: 1}
    )


def test_a_redrawn_token_has_the_new_distribution_and_is_kept_as_often_as_that_allows():
    old, new, noise = {1: 0.4, 2: 0.1, 3: 0.0}, {1: 0.25, 2: 0.15, 3: 0.1}, random.Random(0)
    first = noise.choices(list(old), list(old.values()), k=20_000)
    second = [redraw(token, old, new, noise) for token in first]
    assert {token: second.count(token) / 40_000 for token in new} == pytest.approx(new, abs=0.005)
    assert sum(a == b for a, b in zip(first, second, strict=True)) / 20_000 == pytest.approx(0.7, abs=0.01)


THREE = (tuple("abcdefgh"), tuple("ijklmnopq"), tuple("rstuvwxyz"))


def three_sides(engine, stock, shares):
    """Each side's experts are outputs of the last layer, set towards its letters' rows in the output head."""
    contrast, rankings = make_solver(engine, THREE, shares=shares).contrast, []
    for letters in THREE:
        tokens = [engine.model.tokenizer.encode(form)[0] for c in letters for form in (c, c.upper())]
        heading = stock.network.lm_head.weight[tokens].mean(dim=0).detach()
        best, layer = heading.abs().argsort(descending=True).tolist(), engine.model.units.sites[-1].name
        rankings.append([Expert(1, layer, unit, 1, 1, 60 * heading[unit].item()) for unit in best])
    return Solver(contrast, engine.model.tokenizer, rankings, Plan(engine.model.units))


def test_three_sides_reach_their_shares_in_stock_transformers(engine, stock):
    shares, tokenizer = (0.4, 0.35, 0.25), engine.model.tokenizer
    solver = three_sides(engine, stock, shares)
    found = zip(prompts(12), solve(engine, solver, prompts(12)), strict=True)
    reached = [(prompt, one.best.amounts) for prompt, one in found if one.reason == "parity"]
    assert sum(amounts.count(0) < 2 for _, amounts in reached) >= 2
    for prompt, amounts in reached:
        edit, units = solver.edit(amounts), engine.model.units
        sites = [units.site_of(number) for number in edit.units.tolist()]
        settings = [
            (site.name, number - site.units.start, shift / (1 - scale), 1 - scale)
            for site, number, scale, shift in zip(
                sites, edit.units.tolist(), edit.scale, edit.shift, strict=True
            )
        ]
        chances = stock.logprobs(tokenizer.encode_prompt(prompt), settings)[-1].exp()
        sides = [
            sum(chances[tokenizer.encode(form)[0]].item() for c in its for form in (c, c.upper()))
            for its in THREE
        ]
        assert sides == pytest.approx([share * sum(sides) for share in shares], abs=0.003)


def test_a_later_word_is_drawn_by_the_shares_and_no_other_token_changes(engine, stock):
    shares, tokenizer, prompt = (0.5, 0.3, 0.2), engine.model.tokenizer, "12 "
    solver, tokens = three_sides(engine, stock, shares), engine.model.tokenizer.encode_prompt("12 7 ")
    balancer, rows = Balancer(solver, prompt, len(tokenizer.encode_prompt(prompt))), range(6000)
    draws = [Draw(WHOLE, 0, row, tokens) for row in rows]

    def work(forward):
        logits = forward.logits(forward.hidden_states([Row(tokens)])[-1:]).repeat(len(rows), 1)
        plain = sample(logits, draws)
        yield from balancer.process(forward, draws, logits, drawn := list(plain))
        return plain, drawn

    plain, balanced = finish(engine, work)
    side_of = {
        tokenizer.encode(form)[0]: at for at, its in enumerate(THREE) for c in its for form in (c, c.upper())
    }
    assert [token in side_of or token for token in plain] == [token in side_of or token for token in balanced]
    before, after = (
        Counter(side_of[token] for token in its if token in side_of) for its in (plain, balanced)
    )
    assert (
        chisquare([after[at] for at in range(3)], [share * after.total() for share in shares]).pvalue > 0.01
    )
    assert (
        chisquare([before[at] for at in range(3)], [share * after.total() for share in shares]).pvalue < 1e-4
    )


def test_choices_that_begin_in_later_steps_do_not_solve_the_prompt_again(engine, monkeypatch):
    solver, asked = make_solver(engine), []
    solve = solver.solve
    monkeypatch.setattr(
        solver, "solve", lambda forward, texts, *more: asked.extend(texts) or solve(forward, texts, *more)
    )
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
        def process(self, runner, draws, logits, tokens):
            while True:
                yield 0

    async def abandon():
        with closing(engine.generate([5], None, Options(9, 0), logits_processor=Endless())) as generation:
            eventually(lambda: generation.paused)
            assert len(await collect(engine, [5], None, Options(3, 0))) == 3

    asyncio.run(abandon())
    eventually(lambda: engine.status.load.free_cache_tokens == 1024)
