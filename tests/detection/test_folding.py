"""Folding, with the default reader's real vocabulary, which decides what is a word."""

# ruff: noqa: RUF001  (real Russian and Greek)

import random

import pytest
from transformers import AutoTokenizer

from trimtab.detection.text.folding import Folder
from trimtab.detection.text.invisible import take_invisible
from trimtab.detection.text.traced import Traced
from trimtab.settings import DEFAULT_READER

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def fold():
    folder = Folder(AutoTokenizer.from_pretrained(DEFAULT_READER).backend_tokenizer)

    def fold(sent):
        take_invisible(text := Traced(sent))
        return folder.fold(text)

    return fold


DISGUISED = {
    "capitals": "IDIOT",
    "digits": "1d10t",
    "signs": "id!ot",
    "Cyrillic": "\u0456d\u0456\u043et",
    "Greek": "idi\u03bft",
    "full width": "\uff49\uff44\uff49\uff4f\uff54",
    "mathematical": "\U0001d422\U0001d41d\U0001d422\U0001d428\U0001d42d",
    "accents": "ídíöt",
    "combining marks": "i\u0336d\u0336i\u0336o\u0336t\u0336",
    "invisible": "i\u200bd\u00adi\u2060o\ufe0ft",
    "stretched": "idiooooot",
    "spaced": "i d i o t",
    "dotted": "i.d.i.o.t",
    "spoiler": "id||io||t",
    "blank letter": "id\u3164iot",
    "regional indicators": "🇮 🇩 🇮 🇴 🇹",
    "boxed": "🅸🅳🅸🅾🆃",
}


@pytest.mark.parametrize("disguise", DISGUISED)
def test_a_disguised_word_reads_plainly_and_points_back_at_itself(fold, disguise):
    sent = f"😀  What an {DISGUISED[disguise]} you are"
    folded = fold(sent)
    assert folded.text == "grinning face what an idiot you are"
    start, end = folded.origin(at := folded.text.index("idiot"), at + 5)
    assert sent[start:end] == DISGUISED[disguise]


@pytest.mark.parametrize("sent", ["a l.i.a.r, they're", "a  l i a r, they're", "a liar, t.h.e.y're"])
def test_spaced_letters_are_not_joined_to_their_neighbours(fold, sent):
    assert fold(sent).text == "a liar, they're"


@pytest.mark.parametrize(
    "text",
    [
        "Сегодня у нас хорошая погода, а вечером мы пойдём в кино.",
        "Я купил новый iPhone и оставил его дома.",
        "Ο καιρός είναι καλός και το παιδί παίζει.",
        "It costs $15, or 1.000,50 € for 3000.",
        "We meet on the 4th at 10am in room 101.",
        "Schöne Grüße für die Bäckerei.",
        "El niño está en el jardín.",
        "Tôi thích ăn phở vào buổi sáng.",
        "明天我们去公园。",
        "Write to @anna about the mp3.",
        "The thunderstorms overwhelmed the youngsters, notwithstanding.",
        "What the f**k.",
    ],
)
def test_real_text_only_loses_its_capitals(fold, text):
    assert fold(text).text == text.lower()


@pytest.mark.parametrize(
    "sent", ["youareanidiot", "YouAreAnIdiot", "you_are_an_idiot", "you\u3164are\u2800an\uffa0idiot"]
)
def test_words_without_plain_spaces_are_told_apart(fold, sent):
    assert fold(sent).text == "you are an idiot"


def test_every_character_points_into_the_sent_text_in_order(fold):
    rng = random.Random(0)
    parts = [*DISGUISED.values(), " ", "\n", "İ", "ﬁ", "👩‍👩‍👧", "🇫🇷", "\u0301", "ß", "㎡", "4", "."]
    for _ in range(300):
        folded = fold(sent := "".join(rng.choices(parts, k=rng.randrange(8))))
        places = [folded.origin(at, at + 1) for at in range(len(folded.text))]
        assert all(0 <= start < end <= len(sent) for start, end in places), sent
        assert places == sorted(places), sent
