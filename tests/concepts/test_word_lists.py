import pytest

from tests.serving import serving
from tests.tiny import CATS, Stock
from trimtab.concepts.word_lists import is_word_list, matched_words
from trimtab.model.checkpoint import read_checkpoint


@pytest.fixture(scope="module")
def tokenizer(tiny_gpt2):
    return read_checkpoint(tiny_gpt2).info.tokenizer


@pytest.mark.parametrize(
    ("positives", "expected"),
    [
        (["cat", "boat", "a mat"], True),
        (CATS, False),
        (["cat", "boat."], False),
        (["猫が座った", "猫が寝た"], False),
    ],
)
def test_only_bare_short_words_make_a_list(tokenizer, positives, expected):
    assert is_word_list(positives, tokenizer) == expected


def test_negatives_are_other_words_of_the_same_case_and_length(tokenizer):
    pool = ["qq zz, Zq; Qqq zzz 12 a ZQZ zqz Qz"]
    words = matched_words(pool, ["zq", "Qzq"], 3, tokenizer)
    assert (sorted(words[:2]), words[2] in ("Qqq", "ZQZ")) == (["qq", "zz"], True)
    assert len(set(matched_words(pool, ["zq"], 100, tokenizer))) == 7


def test_a_word_is_ranked_with_its_space_after_a_start_token(tiny_gpt2, tokenizer, tmp_path):
    with serving(tiny_gpt2, tmp_path) as client:
        client.learn("pets", ["cat", "mat"], ["boat", "port"])
        (best,) = client.ok("GET", "/concepts/pets/experts?limit=1")["items"]
    outputs = [
        Stock(tiny_gpt2).outputs([0, *tokenizer.encode(word)], [best["layer"]]) for word in (" cat", " mat")
    ]
    assert best["on_mean"] == pytest.approx(
        sum(z[1:, best["unit"]].max().item() for z in outputs) / 2, abs=1e-4
    )
