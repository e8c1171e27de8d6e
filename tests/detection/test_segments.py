import random
from itertools import pairwise

import pytest

from trimtab.detection.text.sentences import sentences


@pytest.mark.parametrize(
    "parts",
    [
        ["It sank. ", "Did it? ", '"Yes!" ', "Oh"],
        ["J. Smith paid 3.50 at example.com. ", "Fine."],
        ["a line of a chat\n", "One\nWord\nto a line\n", "Another line"],
        ["It opens at 9. ", "So do I. ", "Fine."],
        ["猫がいる。", "犬もいる"],
    ],
)
def test_a_text_is_cut_at_the_ends_of_its_sentences(parts):
    text = "".join(parts)
    assert [text[start:end] for start, end, _ in sentences(text)] == parts


def test_later_text_changes_no_sentence_but_the_last():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices(["ab", "C", ".", "!", " ", "\n", '"', "。", "x" * 400], k=16))
        *finished, _ = sentences(text[: rng.randrange(1, len(text))])
        assert list(sentences(text))[: len(finished)] == finished, text


def test_a_long_sentence_is_cut_between_words_and_splits_no_pair_of_them(segmenter):
    text = " ".join(f"{chr(97 + number // 26)}{chr(97 + number % 26)}" for number in range(600))
    segments = list(segmenter.segments(text))
    assert max(len(segment.tokens) for segment in segments) <= 64
    assert all(set(segment.text.split()) <= set(text.split()) for segment in segments)
    pairs = {" ".join(pair) for segment in segments for pair in pairwise(segment.text.split())}
    assert pairs == set(map(" ".join, pairwise(text.split())))
    assert segments[-1].place(len(segments[-1].tokens) - 1)[1] == len(text)
