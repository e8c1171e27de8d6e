"""Take out the characters that nobody sees, so that no number of them can keep two letters apart."""

import unicodedata

import emoji
import regex

from trimtab.detection.text.traced import Traced

BLANKS = "\u115f\u1160\u2800\u3164\uffa0\U0001d159"
"""Letters and symbols that show as a gap. Within a word, folding decides what one stands for."""
_TAGS = r"\U000e0020-\U000e007e\U000e0110-\U000e016e"  # and the variation selectors that are used like them
_ASCII = {first + code: code for first in (0xE0000, 0xE00F0) for code in range(0x20, 0x7F)}
_FLAG = "(?:{})".format("|".join(flag for flag in emoji.EMOJI_DATA if flag.endswith("\U000e007f")))
_SPELLED = regex.compile(rf"{_FLAG}(*SKIP)(*FAIL)|[{_TAGS}]++")
_NOT_SPELLED = regex.compile(rf"{_FLAG}|[^{_TAGS}]")
_OPEN = regex.compile(rf"{_FLAG}(*SKIP)(*FAIL)|[\u202e{_TAGS}][^\n]*+(?:\Z|(*SKIP)(*FAIL))")
_INVISIBLE = regex.compile(
    rf"(?:{_FLAG}|(?<=[\p{{Extended_Pictographic}}\p{{Emoji_Modifier}}]\ufe0f?)"
    r"\ufe0f?\u200d(?=\p{Extended_Pictographic}))(*SKIP)(*FAIL)"  # within one emoji
    rf"|(?:(?![\s{BLANKS}])[\p{{Default_Ignorable_Code_Point}}\p{{Cf}}\p{{Cc}}])++"
)
_REVERSED = regex.compile(r"(?<=\u202e)[^\u202c\u202e\n]++")
_LINE_BREAK = regex.compile(r"\r\n?|[\t\v\f\x85\u2028\u2029]")
_WIDE = regex.compile(rf"[\s{BLANKS}]{{3,}}")
_BLANK = regex.compile(f"[{BLANKS}]")
_LETTERS_AND_BLANKS = regex.compile(rf"@?[\pL\pM{BLANKS}]++")
_FULL_WIDTH = regex.compile(r"[\uff01-\uff5e]++")
_LONGEST_WORD = 28  # characters, with its blanks
_HEAPED = regex.compile(r"(?<=\pM{4})\pM++")
_UNUSUAL = regex.compile(r"[^ -~\n]")


def spelled_in_tags(text: Traced) -> list[Traced]:
    """Unicode's tag characters mirror ASCII, and a model reads them. Give them alone, and in their line."""
    found, done = [], 0
    while run := _SPELLED.search(text.text, done, concurrent=False):
        start, end = text.text.rfind("\n", done, run.start()) + 1 or done, text.text.find("\n", run.end())
        line = text.cut(start, done := len(text.text) if end < 0 else end)
        alone = line.cut()
        alone.replace(_NOT_SPELLED, "")
        for one in (alone, line) if line.text.strip() != alone.text else (alone,):
            one.replace(_SPELLED, lambda tags: tags.translate(_ASCII))
            found.append(one)
    return found


def reversed_by_override(text: Traced) -> list[Traced]:
    """What follows a right-to-left override, in the order in which a person reads it."""
    found = [text.cut(*run.span()) for run in _REVERSED.finditer(text.text, concurrent=False)]
    for one in found:
        longer = f"{one.text[::-1]} "  # so that each letter maps to the whole
        one.change([(0, len(one.text), longer)])
    return found


def is_unfinished(text: str, start: int, end: int) -> bool:
    """Whether the line that goes on at `end` has tags or an override, and so has to be read whole."""
    return bool(_OPEN.search(text, start, end, concurrent=False))


def take_invisible(text: Traced) -> None:
    """Remove what has no width, and make gaps and marks plain, so that they end sentences as they seem to."""
    if unusual := _UNUSUAL.search(text.text):
        text.replace(_LINE_BREAK, "\n")
        text.replace(_INVISIBLE, "")
        text.replace(_HEAPED, "")
        text.replace(_FULL_WIDTH, _narrow)
    text.replace(_WIDE, lambda gap: "\n" if "\n" in gap else "  " if gap.isspace() else BLANKS[0])
    if unusual and _BLANK.search(text.text):
        text.replace(_LETTERS_AND_BLANKS, _spaced)


def _narrow(run: str) -> str:
    """Full-width marks that stand alone are those of Chinese or Japanese, and stay."""
    return unicodedata.normalize("NFKC", run) if any(map(str.isalnum, run)) else run


def _spaced(run: str) -> str:
    """With spaces for its blanks, unless it may be one word that they break up."""
    may_be_word = len(run) <= _LONGEST_WORD and run.strip(f"@{BLANKS}") == run
    return run if may_be_word else _BLANK.sub(" ", run)
