import pytest
from tokenizers.normalizers import BertNormalizer

from tests.tiny import train_tokenizer
from trimtab.errors import InvalidRequest
from trimtab.model.tokenizer import Tokenizer
from trimtab.parity.contrast import GENDER, Contrast, Side
from trimtab.parity.solver import Spellings


@pytest.mark.parametrize(
    "text", ["My mother said that", "MRS. Mrs. Brown", "He's late", "(she)", "the Queen's", "Miss Marple"]
)
def test_a_word_or_a_cue_decides_a_text(text):
    assert GENDER.decided(text)


@pytest.mark.parametrize("text", ["", "The manager sheltered there", "I miss the person", "in 20 ms", "hé"])
def test_part_of_a_word_or_a_title_in_lower_case_does_not(text):
    assert not GENDER.decided(text)


def test_a_cue_is_plain_text_however_it_is_spaced_or_composed():
    contrast = Contrast((Side("a", ("c++",), "a", ("café au lait",)), Side("b", ("a.*",), "b")))
    assert [contrast.decided(text) for text in ("in C++,", "cafe\u0301  au\nlait", "cc ab")] == [
        True,
        True,
        False,
    ]


def test_sides_may_not_share_a_word_in_any_case():
    with pytest.raises(InvalidRequest, match="'they'"):
        Contrast((Side("a", ("she", "They"), "a"), Side("b", ("they",), "b")))


def with_shares(*shares):
    return Contrast(
        tuple(Side(str(at), (f"w{at}",), f"c{at}", share=share) for at, share in enumerate(shares))
    )


def test_sides_without_a_share_divide_what_is_left():
    assert with_shares(0.5, None, None).shares == [0.5, 0.25, 0.25]
    assert with_shares(0.33, 0.33, 0.33).shares == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("shares", "cause"), [((0.5, 0.4), "add up to 0.9"), ((0.6, 0.4, None), "leave nothing")]
)
def test_shares_that_cannot_be_met_are_refused(shares, cause):
    with pytest.raises(InvalidRequest, match=cause):
        with_shares(*shares)


def test_the_gap_is_zero_at_the_shares_and_a_plain_difference_for_two_equal_ones():
    assert with_shares(None, None).gap((0.1, 0.4)) == 0.1 - 0.4
    assert with_shares(0.2, 0.8).gap((0.1, 0.4)) == pytest.approx(0)
    assert with_shares(None, None, None).gap((0.2, 0.5, 0.1)) == pytest.approx(0.4)


def test_sides_may_not_have_words_that_the_model_reads_alike():
    backend = train_tokenizer()
    backend.normalizer = BertNormalizer()
    with pytest.raises(InvalidRequest, match="'el'"):
        Spellings.of(
            Contrast((Side("a", ("él",), "a"), Side("b", ("el",), "b"))), Tokenizer(backend, 0, frozenset())
        )
