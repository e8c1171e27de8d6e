import random

import pytest

from trimtab.detection.segments import sentences


@pytest.mark.parametrize(
    "parts",
    [
        ["It sank. ", "Did it? ", '"Yes!" ', "Oh"],
        ["J. Smith paid 3.50 at example.com. ", "Fine."],
        ["A line that was\nwrapped\n", "Another line"],
        ["猫がいる。", "犬もいる"],
    ],
)
def test_a_text_is_cut_at_the_ends_of_its_sentences(parts):
    text = "".join(parts)
    assert [text[start:end] for start, end in sentences(text)] == parts


def test_later_text_changes_no_sentence_but_the_last():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices(["ab", "C", ".", "!", " ", "\n", '"', "。", "x" * 400], k=16))
        *finished, _ = sentences(text[: rng.randrange(1, len(text))])
        assert list(sentences(text))[: len(finished)] == finished, text


def test_a_long_sentence_is_cut_between_words_and_loses_none(segmenter):
    text = " ".join(f"word{chr(97 + number % 26)}" for number in range(400))
    segments = list(segmenter.segments(text))
    assert max(len(segment.tokens) for segment in segments) <= 64
    assert " ".join(segment.text for segment in segments) == text
    assert segments[-1].place(len(segments[-1].tokens) - 1)[1] == len(text)
