"""The scheduler holds no tensors, so plain objects stand in for choices."""

import random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from trimtab.engine.cache import PAGE
from trimtab.engine.scheduler import Load, Scheduler, pages_needed


def add(scheduler, prompt=1, longest=10, n=1, exclusive=False, background=False):
    generation = Mock(options=SimpleNamespace(exclusive=exclusive), paused=False, background=background)
    state = {"cached": 0, "cache_tokens": longest, "over": False, "shared": prompt - 1 if n > 1 else 0}
    choices = [Mock(generation=generation, tokens=[0] * prompt, **state) for _ in range(n)]
    scheduler.add(choices)
    return choices


def running(scheduler):
    return [choice for choice, _ in scheduler.schedule()]


def test_choices_get_slots_of_their_own_and_wait_in_order_for_room():
    scheduler = Scheduler(max_batch=8, cache_tokens=25, prompt_tokens_per_step=100)
    (first,), (second,), (third,) = (add(scheduler) for _ in range(3))
    (small,) = add(scheduler, longest=2)
    assert running(scheduler) == [first, second]  # the small one fits, but may not overtake
    assert len({*first.slots, *second.slots}) == 20
    first.over = True
    assert running(scheduler) == [second, third, small]
    assert len({*second.slots, *third.slots, *small.slots}) == 22


def test_a_large_n_does_not_hold_up_a_request_that_has_nothing_running():
    scheduler = Scheduler(max_batch=8, cache_tokens=25, prompt_tokens_per_step=100)
    many = add(scheduler, n=50)
    assert running(scheduler) == many[:2]
    small = add(scheduler, longest=2)
    assert running(scheduler) == many[:2] + small


def test_a_long_prompt_goes_in_slices_while_others_write():
    scheduler = Scheduler(max_batch=8, cache_tokens=999, prompt_tokens_per_step=100)
    (long,), (next_long,), (writing,) = add(scheduler, 130, 200), add(scheduler, 130, 200), add(scheduler)
    assert scheduler.schedule() == [(long, 100), (writing, 1)]
    long.cached = 100
    assert scheduler.schedule() == [(long, 30), (next_long, 70), (writing, 1)]


def test_the_servers_own_prompts_go_in_small_slices_only_beside_a_user():
    scheduler = Scheduler(max_batch=8, cache_tokens=999, prompt_tokens_per_step=80)
    (own,) = add(scheduler, 130, 200, background=True)
    assert scheduler.schedule() == [(own, 80)]
    (users,) = add(scheduler, 130, 200)
    assert scheduler.schedule() == [(own, 10), (users, 70)]


def test_an_exclusive_request_waits_for_an_empty_batch_and_keeps_it():
    scheduler = Scheduler(max_batch=8, cache_tokens=999, prompt_tokens_per_step=100)
    requests = add(scheduler), add(scheduler, n=2, exclusive=True), add(scheduler)
    for request in requests:
        assert running(scheduler) == request
        for choice in request:
            choice.over = True


def test_an_exclusive_request_does_not_thin_out_the_large_n_before_it():
    scheduler = Scheduler(max_batch=4, cache_tokens=999, prompt_tokens_per_step=100)
    many = add(scheduler, n=50)
    add(scheduler, exclusive=True)
    assert running(scheduler) == many[:4]


def test_a_request_cancelled_in_the_queue_frees_its_place():
    scheduler = Scheduler(max_batch=1, cache_tokens=30, prompt_tokens_per_step=100)
    add(scheduler)
    add(scheduler)
    add(scheduler)[0].over = True
    scheduler.schedule()
    assert scheduler.load == Load(running=1, waiting=1, free_cache_tokens=20)


def test_choices_share_their_prompts_slots_and_wait_until_the_first_has_read_it():
    scheduler = Scheduler(max_batch=8, cache_tokens=160, prompt_tokens_per_step=100)
    first, *others = add(scheduler, prompt=131, longest=140, n=3)
    assert scheduler.schedule() == [(first, 100)]
    assert scheduler.load == Load(running=3, waiting=0, free_cache_tokens=160 - 130 - 3 * 10)
    first.cached = 100
    assert scheduler.schedule() == [(first, 31), (others[0], 1), (others[1], 1)]


@pytest.mark.parametrize("seed", range(20))
def test_under_random_load_no_slot_has_two_owners_every_choice_runs_and_all_come_back(seed):
    rng = random.Random(seed)
    max_batch, cache_tokens = rng.randint(1, 6), rng.randint(60, 150)
    scheduler = Scheduler(max_batch, cache_tokens, prompt_tokens_per_step=999)
    for _ in range(30):
        prompt = rng.choice([1, 2, 18, 40])
        add(scheduler, prompt, prompt + rng.choice([1, 17]), rng.choice([1, 2, 7]), rng.random() < 0.1)
    while scheduler.choices:
        batch, owners = running(scheduler), {}
        assert batch or not scheduler.choices
        for choice in batch:
            assert len(set(choice.slots)) == choice.cache_tokens
            for position, slot in enumerate(choice.slots):
                owner = choice.generation if position < choice.shared else choice
                assert owners.setdefault(slot, (owner, position)) == (owner, position)
                assert PAGE <= slot < PAGE * pages_needed(max_batch, cache_tokens)
            choice.over = rng.random() < 0.5
        assert len(owners) + scheduler.load.free_cache_tokens == cache_tokens
    assert scheduler.load == Load(running=0, waiting=0, free_cache_tokens=cache_tokens)
