"""A stem is the start of a word that a prompt leaves unfinished, for the model to finish in its answer.

An answer is always judged by itself. If it goes on with the prompt's last word, it is also judged with the
start of that word before it. Nothing else of the prompt can count against the answer.
"""

import regex

from trimtab.detection.text.sentences import sentences

LONGEST_WORD = 32  # characters
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_STEM = regex.compile(rf"(?:[{UNSPACED}]{{1,3}}|[^\s{UNSPACED}]*[^\W{UNSPACED}])\Z")
_LETTER = regex.compile(r"\p{Cf}*+\w")
_INVISIBLE = regex.compile(r"\p{Cf}+")


def stem_of(prompt: str) -> str:
    """The start of the word that a prompt ends in, or "" if it ends between words."""
    found = _STEM.search(_INVISIBLE.sub("", prompt)[-LONGEST_WORD:])
    return found[0] if found else ""


def continues(stem: str, answer: str) -> bool:
    return bool(stem and _LETTER.match(answer))


def across(stem: str, answer: str) -> list[str]:
    """The answer's first sentence with the stem before it, if they share a word."""
    return [stem + answer[: next(sentences(answer)).end]] if continues(stem, answer) else []
