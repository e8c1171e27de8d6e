import itertools

import pytest
import torch

from trimtab.experts.do import do
from trimtab.experts.ranking import Expert
from trimtab.model.info import Units

UNITS = Units({"a": 2, "b": 2})


def experts(**means):
    return [Expert(1, name[0], int(name[1]), 1, 1, mean) for name, mean in means.items()]


def applied(*interventions):
    z, edit = torch.full([4], 10.0), do(UNITS, interventions)
    z[edit.units] = z[edit.units] * edit.scale + edit.shift
    return z.tolist()


def test_do_sets_each_expert_to_its_mean_and_leaves_the_rest():
    assert applied((experts(b1=3.0, a0=-2.0), 1)) == [-2, 10, 10, 3]


def test_strength_moves_part_of_the_way_or_beyond():
    assert applied((experts(a1=2.0), 0.5), (experts(b0=2.0), 2)) == [10, 6, -6, 10]


def test_a_shared_unit_takes_the_mean_of_its_targets_weighted_by_strength():
    assert applied((experts(a0=2.0), 1), (experts(a0=4.0), 1))[0] == 3
    assert applied((experts(a0=2.0), 1), (experts(a0=8.0), 0.5))[0] == pytest.approx(4)
    assert applied((experts(a0=2.0), 0.5), (experts(a0=6.0), 0.5))[0] == pytest.approx(7)
    assert applied((experts(a0=2.0), 0.5), (experts(a0=99.0), 0))[0] == 6


def test_order_does_not_matter():
    interventions = [(experts(a0=0.1, b0=1.0), 0.3), (experts(a0=7e5, b1=2.0), 0.7), (experts(a0=-3e5), 1.1)]
    assert len({tuple(applied(*order)) for order in itertools.permutations(interventions)}) == 1
