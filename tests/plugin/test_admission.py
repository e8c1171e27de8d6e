"""A bad edit is refused before it reaches a worker, and different edits never share a prefix."""

from base64 import b64decode, b64encode
from dataclasses import replace
from types import SimpleNamespace as Thing

import pytest
import torch
from safetensors.torch import load, save

from tests.plugin.imitation import model_config
from trimtab.engine.edits import Edit
from trimtab.plugin.admission import admit
from trimtab.plugin.wire import decode, encode


@pytest.fixture
def salt(folder):
    def salt(edit, own=None, lora=None):
        request = Thing(
            sampling_params=Thing(extra_args={"trimtab": edit}), cache_salt=own, lora_request=lora
        )
        admit(request, model_config(folder))
        return request.cache_salt

    return salt


def test_a_prefix_is_shared_only_under_the_same_edit_and_the_same_salt(salt, random_edit):
    one, other = (encode(random_edit(seed)) for seed in (1, 2))
    assert salt(None) is None
    assert salt(one) == salt(encode(random_edit(1)))
    salts = [salt(one), salt(other), salt(one, "mine"), salt(None, "mine"), salt(None, salt(one)), None]
    assert len(set(salts)) == len(salts)


def test_an_edit_arrives_to_the_last_bit(shape, random_edit):
    edit = random_edit(1, gates=3)
    arrived, order = decode(encode(edit), shape, torch.float32), edit.units.argsort()
    assert all(
        getattr(arrived, name).equal(getattr(edit, name)[order]) for name in ("units", "scale", "shift")
    )
    for ours, theirs in zip(edit.gates, arrived.gates, strict=True):
        assert ours.site == theirs.site
        assert all(getattr(ours, name).equal(getattr(theirs, name)) for name in ("push", "probe", "floor"))


def test_a_shift_of_whole_sites_takes_little_more_than_its_values():
    edit = Edit(torch.arange(100_000), torch.ones(100_000), torch.rand(100_000))
    assert len(b64decode(encode(edit))) < 4 * 100_000 + 500


def numbers(*values):
    return torch.tensor(values)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"format": numbers(2)}, "format 1"),
        ({"starts": numbers(-1, 9)}, "lack"),
        ({"starts": numbers(0, 10**6)}, "lack"),
        ({"lengths": numbers(2, 2**63 - 1)}, "lack"),
        ({"starts": numbers(0, 1)}, "distinct"),
        ({"starts": numbers(0.0, 9.0)}, "starts has the wrong type"),
        ({"shift": torch.zeros(2)}, "shift has the wrong type or shape"),
        ({"shift": numbers(0, torch.nan, 0)}, "not finite"),
        ({"sites": numbers(0), "gates": torch.zeros(1, 65)}, "a gate where"),
        ({"sites": numbers(0)}, "gates has the wrong"),
        ({"more": numbers(1)}, "unknown"),
    ],
)
def test_a_damaged_edit_is_refused_with_its_cause(salt, changes, why):
    good = load(b64decode(encode(Edit(numbers(0, 1, 9), torch.ones(3), torch.ones(3)))))
    with pytest.raises(ValueError, match=why):
        salt(b64encode(save(good | changes)).decode())


@pytest.mark.parametrize("text", ["", "é", "AAAA", 7, ["a"]])
def test_what_is_no_edit_at_all_is_refused(salt, text):
    with pytest.raises(ValueError, match="it is not"):
        salt(text)


def test_an_edit_that_vllm_could_not_apply_whole_is_refused(salt, shape, random_edit):
    edit = random_edit(1)
    with pytest.raises(ValueError, match="more than 4 gates"):
        salt(encode(random_edit(1, gates=9)))
    with pytest.raises(ValueError, match="lack"):
        salt(encode(Edit(numbers(shape.stream.embedding.units.start), torch.ones(1), torch.ones(1))))
    with pytest.raises(ValueError, match="LoRA"):
        salt(encode(edit), lora=object())
    with pytest.raises(ValueError, match=r"not finite in torch\.float16"):
        decode(encode(replace(edit, shift=edit.shift + 1e5)), shape, torch.float16)
