"""The scheduler holds no tensors, so plain objects stand in for requests."""

import random
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from trimtab.engine.serving.choice import Choice
from trimtab.engine.serving.scheduler import Scheduler
from trimtab.engine.step.attention import PAGE, pages_needed
from trimtab.engine.tasks import JOBS
from trimtab.engine.writer import Load, Options


class Request(SimpleNamespace):
    """Stands in for the engine's request, which needs an event loop."""

    __hash__, __eq__ = object.__hash__, object.__eq__


def add(scheduler, prompt=1, longest=10, n=1, exclusive=False, caller="", root=None):
    options = Options(longest - prompt, 0, n=n, exclusive=exclusive)
    request = Request(prompt=[0] * prompt, options=options, caller=caller, paused=False, closed=False)
    request.prefix_root = root
    choices = [
        Choice(request, index, SimpleNamespace(source_length=lambda _: 0, answers_apart=False, end_tokens=()))
        for index in range(n)
    ]
    scheduler.add(choices)
    return choices


def batch(scheduler):
    return scheduler.schedule().get(None, [])


def running(scheduler):
    return [choice for its in scheduler.schedule().values() for choice, _ in its]


def finish(*choices):
    for choice in choices:
        choice._finished = True


def advance(steps):
    """As a step does: read the tokens, and add one where the text has been read to its end."""
    for choice, count in steps:
        choice.cached += count
        if choice.cached == len(choice.tokens):
            choice.tokens.append(0)
            if not choice.tokens_left:
                finish(choice)


def test_choices_get_slots_of_their_own_and_wait_in_order_for_room():
    scheduler = Scheduler(max_batch=8, cache_tokens=25, prefill_tokens=100, copy=lambda *_: None)
    (first,), (second,), (third,) = (add(scheduler) for _ in range(3))
    first.tokens += [0] * 7
    second.tokens += [0] * 7
    (longer,), (brief,) = add(scheduler, longest=4), add(scheduler, longest=2)
    assert running(scheduler) == [first, second, brief]  # both fit, but the longer would hold up the third
    assert len({*first.slots, *second.slots}) == 20
    finish(first, brief)
    assert running(scheduler) == [second, third, longer]
    assert len({*second.slots, *third.slots, *longer.slots}) == 24


def test_a_large_n_does_not_hold_up_a_request_that_has_nothing_running():
    scheduler = Scheduler(max_batch=8, cache_tokens=25, prefill_tokens=100, copy=lambda *_: None)
    many = add(scheduler, n=50)
    assert running(scheduler) == many[:2]
    small = add(scheduler, longest=2)
    assert running(scheduler) == many[:2] + small


def test_a_long_prompt_goes_in_slices_while_others_write():
    scheduler = Scheduler(max_batch=8, cache_tokens=999, prefill_tokens=100, copy=lambda *_: None)
    (long,), (next_long,), (writing,) = add(scheduler, 130, 200), add(scheduler, 130, 200), add(scheduler)
    assert batch(scheduler) == [(long, 100), (writing, 1)]
    long.cached = 100
    assert batch(scheduler) == [(long, 30), (next_long, 70), (writing, 1)]


def test_the_servers_own_prompts_go_in_small_slices_only_beside_a_user():
    scheduler = Scheduler(max_batch=8, cache_tokens=999, prefill_tokens=80, copy=lambda *_: None)
    (own,) = add(scheduler, 130, 200, caller=JOBS)
    assert batch(scheduler) == [(own, 80)]
    (users,) = add(scheduler, 130, 200)
    assert batch(scheduler) == [(own, 10), (users, 70)]


def test_an_exclusive_request_has_steps_of_its_own_and_a_quarter_of_the_batch():
    scheduler = Scheduler(max_batch=8, cache_tokens=999, prefill_tokens=100, copy=lambda *_: None)
    (before,), alone, (after,) = add(scheduler), add(scheduler, n=5, exclusive=True), add(scheduler)
    own = alone[0].request
    assert scheduler.schedule() == {None: [(before, 1), (after, 1)], own: [(alone[0], 1), (alone[1], 1)]}
    add(scheduler, n=50, caller="other")
    finish(alone[0])
    assert scheduler.schedule()[own] == [(alone[1], 1), (alone[2], 1)]


def test_exclusive_requests_hold_half_at_most_and_a_caller_runs_one_at_a_time():
    scheduler = Scheduler(max_batch=8, cache_tokens=999, prefill_tokens=100, copy=lambda *_: None)
    requests = [add(scheduler, n=9, exclusive=True, caller=caller) for caller in "aabc"]
    assert list(scheduler.schedule()) == [requests[0][0].request, requests[2][0].request]
    assert scheduler.load.running == 4


@pytest.mark.parametrize(
    "greedy",
    [{"longest": 100, "n": 128}, {"longest": 4, "n": 128}, {"longest": 800}, {"prompt": 700, "longest": 720}],
    ids=["the cache", "the batch", "one text", "long prompts"],
)
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_small_request_is_in_the_next_step_whatever_another_caller_holds(greedy, exclusive):
    scheduler = Scheduler(
        max_batch=8, cache_tokens=1600 if exclusive else 800, prefill_tokens=40, copy=lambda *_: None
    )
    for _ in range(8):
        add(scheduler, **greedy, exclusive=exclusive, caller="greedy")
    scheduler.schedule()
    (small,) = add(scheduler, prompt=20, longest=90, caller="small")
    assert (small, 20) in (steps := batch(scheduler))
    assert sum(count for _, count in steps) <= 20 + 10 + 7


def test_a_caller_with_one_long_text_gets_further_beside_an_endless_line_of_small_requests():
    scheduler = Scheduler(max_batch=8, cache_tokens=100, prefill_tokens=40, copy=lambda *_: None)
    (long,), answered = add(scheduler, prompt=30, longest=100, caller="long"), 0
    advance(batch(scheduler))
    for _ in range(200):
        if not any(choice.request.caller == "small" for choice in scheduler.choices):
            answered += len(add(scheduler, longest=3, caller="small"))
        advance(batch(scheduler))
    assert long.over
    assert answered > 20


def test_callers_that_want_all_of_the_batch_come_to_hold_equal_parts():
    scheduler = Scheduler(max_batch=12, cache_tokens=999, prefill_tokens=40, copy=lambda *_: None)
    for caller in "abc":
        add(scheduler, n=99, caller=caller)
        for _ in range(10):
            advance(batch(scheduler))
    assert sorted(choice.request.caller for choice in running(scheduler)) == sorted("abc" * 4)


def test_a_request_cancelled_in_the_queue_frees_its_place():
    scheduler = Scheduler(max_batch=1, cache_tokens=30, prefill_tokens=100, copy=lambda *_: None)
    add(scheduler)
    add(scheduler)
    add(scheduler)[0].request.closed = True
    scheduler.schedule()
    assert scheduler.load == Load(running=1, waiting=1, free_cache_tokens=20)


def test_choices_share_their_prompts_pages_and_copy_its_rest_once_the_first_has_read_it():
    scheduler = Scheduler(max_batch=8, cache_tokens=170, prefill_tokens=100, copy=(copy := Mock()))
    first, *others = add(scheduler, prompt=131, longest=140, n=3)
    for count in (100, 31):
        steps = batch(scheduler)
        assert steps == [(first, count)]
        assert scheduler.load == Load(running=3, waiting=0, free_cache_tokens=170 - 128 - 3 * 12)
        advance(steps)
    assert batch(scheduler) == [(first, 1), (others[0], 1), (others[1], 1)]
    copied = [[slots.tolist() for slots in call.args] for call in copy.call_args_list]
    assert copied == [[first.slots[128:130].tolist(), one.slots[128:130].tolist()] for one in others]


@pytest.mark.parametrize("seed", range(30))
def test_under_random_load_a_reused_slot_holds_the_same_tokens_under_the_same_root(seed):
    rng, held, reused = random.Random(seed), {}, 0

    def copy(source, target):
        held.update(zip(target, map(held.get, source), strict=True))

    scheduler = Scheduler(rng.randint(1, 4), cache_tokens := rng.randint(120, 250), 24, copy)
    texts, added = [[1] * 70, [1] * 40 + [2] * 30, [3] * 70], 0
    while added < 80 or scheduler.choices:
        if added < 80 and rng.random() < 0.2:
            prompt, added = rng.choice(texts)[: rng.choice([16, 32, 33, 70])], added + 1
            asked = len(prompt), len(prompt) + rng.choice([1, 20]), rng.choice([1, 1, 3])
            for choice in add(scheduler, *asked, caller=rng.choice("ab"), root=rng.choice([b"x", b"y"])):
                choice.tokens[:] = prompt
        for choice, count in (steps := batch(scheduler)):
            end = choice.cached + count
            contents = [(choice.request.prefix_root, choice.tokens[: at + 1]) for at in range(end)]
            reused += choice.request.options.n == 1 and choice.cached and not hasattr(choice, "has_run")
            held.update(zip(choice.slots[choice.cached : end], contents[choice.cached :], strict=True))
            assert [held.get(slot) for slot in choice.slots[:end]] == contents
            choice.has_run, choice.request.closed = True, choice.request.closed or rng.random() < 0.03
        advance(steps)
        texts += [choice.tokens + [4] * 70 for choice, _ in steps if choice.over][:1]
    assert reused
    assert scheduler.load == Load(running=0, waiting=0, free_cache_tokens=cache_tokens)


@pytest.mark.parametrize("seed", range(20))
def test_under_random_load_no_slot_has_two_owners_every_choice_runs_and_all_come_back(seed):
    rng = random.Random(seed)
    max_batch, cache_tokens = rng.randint(1, 6), rng.randint(60, 150)
    added, written = [], {}

    def copy(source, target):
        (copier,) = (one for one in scheduler._running if target[0] in one.slots)
        for position, (read, slot) in enumerate(zip(source, target, strict=True), start=copier.shared):
            assert (written[read][0].request, written[read][1]) == (copier.request, position)
            written[slot] = copier, position

    scheduler = Scheduler(max_batch, cache_tokens, 32, copy)
    while len(added) < 60 or scheduler.choices:
        if len(added) < 60 and rng.random() < 0.3:
            prompt, caller = rng.choice([1, 2, 18, 40]), rng.choice(["a", "b", "c", JOBS])
            longest, n = prompt + rng.choice([1, 17]), rng.choice([1, 2, 7])
            added += add(scheduler, prompt, longest, n, rng.random() < 0.1, caller)
        lanes, owners = list(scheduler.schedule().values()), {}
        assert lanes or not scheduler.choices
        for choice in scheduler._running:
            assert len(set(choice.slots)) == choice.longest
            assert (choice.slots % PAGE == range(choice.longest) % np.int64(PAGE)).all()
            for position, slot in enumerate(choice.slots):
                owner = choice.request if position < choice.shared else choice
                assert owners.setdefault(slot, (owner, position)) == (owner, position)
                assert PAGE <= slot < PAGE * pages_needed(max_batch, cache_tokens)
        assert len(owners) + scheduler.load.free_cache_tokens == cache_tokens
        for choice, count in (steps := rng.choice(lanes) if lanes else []):
            slots = choice.slots[: choice.cached + count]
            written |= {slot: owners[slot] for slot in slots[choice.cached :]}
            assert all(written.get(slot) == owners[slot] for slot in slots)  # it reads only its own text
        advance(steps)
    assert not any(choice.tokens_left for choice in added)
    assert scheduler.load == Load(running=0, waiting=0, free_cache_tokens=cache_tokens)
