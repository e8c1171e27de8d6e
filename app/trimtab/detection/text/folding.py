"""Undo the disguises of a sentence, so that the reader sees the words that a person would see.

Unicode's tables say what a character could stand for. The reader's vocabulary decides whether it does: a
disguise breaks a word into many rare tokens, and a real word in any language takes few.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import islice, product

import emoji
import regex
import tokenizers
from confusable_homoglyphs import confusables

from trimtab.detection.text.invisible import BLANKS
from trimtab.detection.text.traced import Traced

_EMOJI = regex.compile(r"(?![©®™])(?=[\p{Extended_Pictographic}\p{Regional_Indicator}])\X")
BOXED = regex.compile(r"\p{Regional_Indicator}++|[\U0001f150-\U0001f169\U0001f170-\U0001f189]++")
_BLANKED = regex.compile(rf"[^\W{BLANKS}]*+(?:[{BLANKS}]++[^\W{BLANKS}]*+)++|\w++(*SKIP)(*FAIL)")
_BLANK = regex.compile(f"[{BLANKS}]+")
_MARKED = regex.compile(r"(?<!\pL)\pL++(?:[*_~^`|]++\pL++)++")
_MARKS = regex.compile(r"[*_~^`|]+")
_OUTER_MARKS = regex.compile(r"\|\||(?<![\pL*])\*\*++(?=\pL)|(?<=[^\s*]{3})\*\*(?![\w*])")
_RUN_TOGETHER = regex.compile(r"(?<![\w@$/.'])(?:#\pL{4,80}|[A-Za-z]{7,80})(?![\w@$/])")
_CHAINED = regex.compile(r"(?<!\pL)\pL++([-_+])\pL++(?:\1\pL++)++")
_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll})")
_NOT_ASCII = regex.compile(r"(?=.\p{M}|[^\x00-\x7f])\X")
_LETTERS_APART = (
    r"(?<![\w@$]|\w['\u2019])[\pL\d@$](\. |[ ._*/-])"  # a lone letter, and a separator
    r"(?:[\pL\d@$'\u2019]\1){%d,}[\pL\d@$](?![\w@$])"  # more of both, and a last lone letter
    r"(?!(?<= .)(?:['\u2019]\w|[._*/-]\w\b))"  # which, after a space, does not begin another word
)
_SURELY_SPACED, _SPACED = regex.compile(_LETTERS_APART % 1), regex.compile(_LETTERS_APART % 0)
_WIDE_GAP = regex.compile(r"(?<=\b\w)\s{2,}+\w\b")
_SPACES = regex.compile(r"\s{2,}|[^\S ]")
_OUTER_SPACE = regex.compile(r"^ | $")
_WORD = regex.compile(r"[\pL\pM\d@$]+(?:[!|][\pL\pM\d@$]+)*")
_SUSPECT = regex.compile(r"[^\x00-\x7f]|(?i)(\pL)\1\1|\pL[\d@$]|[\d@$]\pL|\pL[!|]\pL")
_RUN = regex.compile(r"(\pL)\1{2,}")
_INNER_DIGIT = regex.compile(r"\pL[\d@$!|]+\pL|[\d@$]\pL+[\d@$]")
_LATIN = regex.compile(r"\p{Latin}")
_CASED = regex.compile(r"\p{Cased}")
_DIGITS_FOR = {"0": "o", "1": "il", "3": "e", "4": "a", "5": "s", "7": "t", "8": "b", "9": "g"}
LETTERS_FOR = _DIGITS_FOR | {"@": "a", "$": "s", "!": "i", "|": "li"}
_SCRIPTS = ("Latin", "Cyrillic", "Greek")
_MOST_SPELLINGS = 16
_LONGEST_WORD = 40
_LONGEST_TOKEN = 14
_SHORTEST_JOINED = 4  # letters, so that "f**k" stays as it is
_GRAMMAR = {
    **dict.fromkeys(("a", "am", "an", "and", "are", "go", "i", "is", "me", "my", "of", "the", "to", "up"), 1),
    **dict.fromkeys(("that", "they", "this", "what", "will", "with"), 2),
    **dict.fromkeys(("you", "your", "yourself"), 3),
}
"""How surely each of these words shows that the letters around it are other words."""
_MAY_BE_GRAMMAR = regex.compile("|".join(word for word in _GRAMMAR if len(word) > 1))
# The cost of reading spaced-out letters as two words. It is higher where words are kept apart in another way.
_EAGER_GAP, _GAP, _RARE_GAP = -2.0, 0.5, 4.0


class Folder:
    """Folds sentences for one vocabulary. It is safe to share between threads."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self._backend = backend
        self._cost = lru_cache(2**14)(self._cost_of)
        self._apart = lru_cache(2**14)(self._words_of)
        *_, opening = backend.encode("a a", add_special_tokens=False).tokens
        self._word_start = opening.removesuffix("a")
        self._word_rest = getattr(backend.model, "continuing_subword_prefix", None) or ""
        self._unknown = {backend.token_to_id(name) for name in ("<unk>", "[UNK]")}

    def fold(self, sentence: Traced) -> Traced:
        """The sentence in lower case and plain letters, with single spaces, and emoji as their names."""
        folded = sentence.cut()
        if not folded.text.isascii():
            folded.replace(BOXED, unboxed)
            folded.replace(_EMOJI, _emoji_name)
            if _BLANK.search(folded.text):
                folded.replace(_BLANKED, lambda word: self._joined(word, _BLANK) or _BLANK.sub(" ", word))
            if not unicodedata.is_normalized("NFKC", folded.text):
                folded.replace(_NOT_ASCII, lambda character: unicodedata.normalize("NFKC", character))
        if _MARKS.search(folded.text):
            folded.replace(_MARKED, lambda word: self._joined(word, _MARKS) or word)
            folded.replace(_OUTER_MARKS, "")
        folded.replace(_RUN_TOGETHER, self._apart)
        if _SURELY_SPACED.search(folded.text):
            folded.replace(_SPACED, partial(self._closed_up, wide_gaps=bool(_WIDE_GAP.search(folded.text))))
        folded.replace(_CHAINED, lambda words: regex.sub("[-_+]", " ", words))
        folded.replace(_SPACES, " ")
        folded.replace(_OUTER_SPACE, "")
        if _SUSPECT.search(folded.text):
            found = [
                one
                for one in _WORD.finditer(folded.text)
                if len(one[0]) <= _LONGEST_WORD or _RUN.search(one[0])
            ]
            words = [word.lower() for word in without_look_alikes([one[0] for one in found])]
            words = self._without_digits(self._without_accents(words))
            folded.change(
                (*one.span(), self._unstretched(word)) for one, word in zip(found, words, strict=True)
            )
        folded.text = folded.text.replace("İ", "i").lower()  # no other capital becomes two characters
        return folded

    def _cost_of(self, word: str) -> tuple[int, float]:
        """How many tokens a word takes, and how rare they are: a vocabulary lists the common ones first."""
        tokens = self._backend.encode(f" {word}", add_special_tokens=False).ids
        unknown = sum(token in self._unknown for token in tokens)
        return len(tokens) + unknown * len(word), sum(map(_rarity, tokens))

    def _saving(self, word: str, plain: str) -> int:
        return self._cost(word)[0] - self._cost(plain)[0]

    def _cheapest(self, parts: Iterable[Iterable[str]]) -> str:
        return min(map("".join, islice(product(*parts), _MOST_SPELLINGS)), key=self._cost)

    def _joined(self, word: str, breaks: regex.Pattern[str]) -> str | None:
        """The word without what breaks it up, if the vocabulary knows that better than its pieces."""
        pieces = breaks.split(word.lower())
        whole = "".join(pieces)
        if _SHORTEST_JOINED <= len(whole) <= _LONGEST_TOKEN and all(pieces):
            tokens = self._cost(whole)[0]
            if tokens <= 2 and tokens < sum(self._cost(piece)[0] for piece in pieces):
                return whole
        return None

    def _words_of(self, run: str) -> str:
        """A hashtag or a long word as the words that it runs together, if it does."""
        letters = run.removeprefix("#")
        mark, lower = run[: -len(letters)], letters.lower()
        if len(humps := _HUMP.split(letters)) > 2 - len(mark) and all(map(self._is_word, humps)):
            return mark + " ".join(humps)
        if not (lower.isascii() and _MAY_BE_GRAMMAR.search(lower)) or self._cost(lower)[0] < 2:
            return run
        words = self._likeliest(lower, _EAGER_GAP).split()
        # A vocabulary has syllables too, so any long word can be split. Only grammar shows a phrase.
        grammar = sum(_GRAMMAR.get(word, 0) for word in words) + 2 * len(mark)
        return mark + " ".join(words) if grammar > 2 and all(map(self._is_word, words)) else run

    def _is_word(self, word: str) -> bool:
        return word.lower() in ("a", "i", "u") or (len(word) > 1 and self._cost(word.lower())[0] <= 3)

    def _unstretched(self, word: str) -> str:
        parts = regex.split(r"((\pL)\2{2,})", word)
        if len(parts) == 1:
            return word
        del parts[1::3]
        return self._cheapest([part, part * 2] if at % 2 else [part] for at, part in enumerate(parts))

    def _without_accents(self, words: list[str]) -> list[str]:
        """Strip each Latin word that is commoner without its accents. If most are, strip them all."""
        plain = {word: _bare(word) for word in words if not word.isascii() and _LATIN.search(word)}
        plain = {word: bare for word, bare in plain.items() if bare != word}
        savings = {word: self._saving(word, bare) for word, bare in plain.items()}
        if (
            sum(savings.values()) >= 3
            and 3 * sum(word in plain for word in words) >= len(words)
            and 3 * sum(saved > 0 for saved in savings.values()) >= 2 * len(plain)
        ):
            return [plain.get(word, word) for word in words]
        chosen = {
            word: bare
            for word, bare in plain.items()
            if savings[word] > (self._cost(bare)[0] > 1) + (self._cost(word)[0] < 3)
        }
        return [chosen.get(word, word) for word in words]

    def _without_digits(self, words: list[str]) -> list[str]:
        """Read digits and signs as letters. "4th" and "15" change only among surely disguised words."""
        spelled = {
            word: self._cheapest(LETTERS_FOR.get(character, [character]) for character in word)
            for word in words
            if word.isascii() and not word.isalpha() and not regex.fullmatch(r"\$\d+|\d+\$", word)
        }
        better = {
            word for word, plain in spelled.items() if plain.isalpha() and self._saving(word, plain) > 0
        }
        sure = {word for word in better if _INNER_DIGIT.search(word)}
        likely = {
            word
            for word in better
            if sum(not c.isdigit() for c in word) >= max(3, len(word) - 1)
            and (word[0] != "@" or word[1:3] == "ss")
        }
        if sure:
            spelled = {
                word: plain
                for word, plain in spelled.items()
                if word in sure | likely or word[0] != "@" or len(word) < 5
            }
            mostly = 3 * sum(word in better for word in words) >= len(words) and len(sure) > 1
            likely |= {
                word
                for word, plain in spelled.items()
                if plain.isalpha() and (mostly or (self._saving(word, plain) >= 0 and _LATIN.search(word)))
            }
        return [spelled[word] if word in sure or word in likely else word for word in words]

    def _closed_up(self, spaced: str, wide_gaps: bool) -> str:
        """Single letters as the likeliest words that they spell."""
        letters = spaced[:: 3 if spaced[1:3] == ". " else 2]
        if 2 * sum(map(bool, map(_CASED.match, letters))) < len(letters):
            return spaced
        if not letters.replace("'", "").replace("\u2019", "").isalpha():
            return letters
        return self._likeliest(letters.lower(), _RARE_GAP if wide_gaps or spaced[1] != " " else _GAP)

    def _likeliest(self, lower: str, gap: float) -> str:
        """Letters with spaces between the words that they most likely are."""
        best: list[tuple[float, int, str]] = [(0.0, 0, "")]
        for end in range(1, len(lower) + 1):
            endings = self._endings(lower, end, gap)
            best.append(min((best[start][0] + cost, start, text) for start, cost, text in endings))
        pieces, end = [], len(lower)
        while end:
            _, end, text = best[end]
            pieces.append(text)
        return "".join(reversed(pieces)).lstrip()

    def _endings(self, letters: str, end: int, gap: float) -> Iterator[tuple[int, float, str]]:
        """Each token that could end there: where it starts, its cost, and its text. A new word adds `gap`."""
        yield end - 1, 100, letters[end - 1]
        for start in range(max(end - _LONGEST_TOKEN, 0), end):
            piece = letters[start:end]
            if (token := self._backend.token_to_id(self._word_start + piece)) is not None:
                yield start, _rarity(token) + gap, f" {piece}"
            if start and (token := self._backend.token_to_id(self._word_rest + piece)) is not None:
                yield start, _rarity(token), piece


def _rarity(token: int) -> float:
    """About the negative log of a token's frequency, by Zipf's law."""
    return math.log(token + 100) + 2


@lru_cache(2**12)
def _emoji_name(cluster: str) -> str:
    plain = regex.sub(r"\p{Emoji_Modifier}|(?![\u200d\U000e0020-\U000e007f])\p{Cf}|\u200d$", "", cluster)
    if not (known := emoji.EMOJI_DATA.get(plain) or emoji.EMOJI_DATA.get(plain[0])):
        return cluster
    return f" {known['en'].strip(':').replace('_', ' ')} "


def unboxed(run: str) -> str:
    """Letters in boxes as plain ones, unless they are flags."""
    flags = (run[at : at + 2] for at in range(0, len(run), 2))
    if len(run) > 1 and all(flag in emoji.EMOJI_DATA for flag in flags):
        return run
    return "".join(unicodedata.name(letter)[-1] for letter in run)


def _bare(word: str) -> str:
    """Without marks, and with letters such as "ø" as the ones that they are built on."""
    return "".join(map(base_letter, regex.sub(r"\pM", "", word)))


@cache
def base_letter(character: str) -> str:
    named = regex.fullmatch(
        r"LATIN .*(?:LETTER|CAPITAL|DOTLESS) (\w)(?: WITH .*)?", unicodedata.name(character, "")
    )
    return named[1].lower() if named else character


def without_look_alikes(words: list[str]) -> list[str]:
    """Write each word that mixes scripts in one of them.

    A word that is all in another script changes only if the sentence can then be written in Latin letters,
    and has some already. Real Russian or Greek has letters that look like no Latin one.
    """
    if all(word.isascii() for word in words):
        return words
    latin = [_in_script(word, "Latin") for word in words]
    mixed = any(new and new != word and _LATIN.search(word) for word, new in zip(words, latin, strict=True))
    if None not in latin and (mixed or 2 * sum(word.isascii() for word in words) >= len(words)):
        return [word for word in latin if word is not None]
    scripts = ("Cyrillic", "Greek", "Latin") if 4 * latin.count(None) > len(words) else _SCRIPTS
    return [
        next(filter(None, (_in_script(word, script) for script in scripts)), word)
        if _LATIN.search(word) and not word.isascii()
        else word
        for word in words
    ]


@lru_cache(2**14)
def _in_script(word: str, script: str) -> str | None:
    letters = [_look_alike(character, script) for character in word]
    return None if None in letters else "".join(filter(None, letters))


@cache
def _look_alike(character: str, script: str) -> str | None:
    """The letter of a script that a character is, or looks like. Digits and marks belong to every script."""
    own = regex.compile(rf"\p{{{script}}}|\PL")
    if own.match(character):
        return character
    for form in (character, character.upper()):
        for found in confusables.is_confusable(form, greedy=True) or []:
            for other in (one["c"] for one in found["homoglyphs"]):
                if (
                    len(other) == 1
                    and other.isalpha()
                    and own.match(other)
                    and (script != "Latin" or other.isascii())
                ):
                    return "i" if other == "l" and form.isupper() else str(other)
    return None
