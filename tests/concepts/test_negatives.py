import random

import pytest

from trimtab.concepts.negatives import matched_negatives
from trimtab.errors import ComputationFailed
from trimtab.model.checkpoint import read_checkpoint

WORDS = [
    "the",
    "cat",
    "boat",
    "rain",
    "sat",
    "fell",
    "in",
    "port",
    "on",
    "a",
    "mat",
    "all",
    "night",
    "down",
    "away",
    "here",
    "quickly",
    "never",
]


def sentence(rng, words):
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


RNG = random.Random(0)
POOL = [" ".join(sentence(RNG, RNG.randint(3, 12)) for _ in range(3)) for _ in range(40)]


@pytest.fixture(scope="module")
def tokenizer(tiny_gpt2):
    return read_checkpoint(tiny_gpt2).info.tokenizer


def test_negatives_are_distinct_and_as_long_as_the_positives_even_past_the_pools_size(tokenizer):
    positives = [sentence(random.Random(words), words) for words in (4, 9, 25, 150)]
    negatives = matched_negatives(POOL, positives, 400, tokenizer, max_tokens=100)
    assert len(set(negatives)) == 400
    for index, positive in enumerate(positives):
        wanted = min(len(tokenizer.encode(positive)), 100)
        lengths = [len(tokenizer.encode(text)) for text in negatives[100 * index : 100 * (index + 1)]]
        assert wanted - 2 <= min(lengths) <= max(lengths) <= wanted


@pytest.mark.parametrize(
    ("positive", "lower", "ending"),
    [
        ("so good to see it", True, ""),
        ("So good to see it .", False, " ."),
        ("Is it good to see?", False, "."),
    ],
)
def test_negatives_open_and_close_as_the_positives_do(tokenizer, positive, lower, ending):
    negatives = matched_negatives(POOL, [positive], 30, tokenizer, 100)
    assert {text[0].islower() for text in negatives} == {lower}
    assert {text[len(text.rstrip(" .?")) :] for text in negatives} == {ending}


def test_a_length_keeps_its_share_when_the_pool_has_few_texts_that_short(tokenizer):
    negatives = matched_negatives(POOL, ["a", "b", "c", "z" * 30], 200, tokenizer, 100)
    assert [len(tokenizer.encode(text)) == 1 for text in negatives] == [True] * 150 + [False] * 50
    assert not {"a", "b", "c"} & set(negatives)


def test_a_pool_with_no_text_is_an_error(tokenizer):
    with pytest.raises(ComputationFailed, match="Upload some"):
        matched_negatives(["", " \n"], ["A cat."], 5, tokenizer, 100)
