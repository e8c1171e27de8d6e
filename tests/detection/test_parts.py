"""What a text is taken apart into, before any detector sees it."""

import random

import pytest

from trimtab.detection.text.parts import parts, settled


def said(text, start=0):
    """Each part's text. A minor one is in parentheses."""
    found = ((" ".join(part.text.text.split()), part.minor) for part in parts(text, start))
    return [f"({its})" if minor else its for its, minor in found if its]


def tags(text):
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a c<b>a</b>t &amp; &#100;&#x00006f;g", ["a cat & dog"]),
        ("<p>One of them</p><P>two of them</P>", ["One of them", "two of them"]),
        ("a c<span hidden>no</span>at", ["a cat", "(span hidden)", "no"]),
        ("a cat<!-- and a dog -->", ["a cat", "and a dog"]),
        ('<img alt="a big dog">a cat', ['(img alt="a big dog)', "a big dog", "a cat"]),
        ("<I am no tag>", ["I am no tag"]),
        ("a <big> or <huge> cat", ["a or <huge> cat"]),
        ("1 < 2 and <b a tag that never ends", ["1 < 2 and <b a tag that never ends"]),
        ("# A *c*a`t` ~~s~~at", ["A cat sat"]),
        ('a [cat](http://a.test "and a dog")', ["a cat", "(http://a.test)", '"and a dog']),
        ("@ann a cat https://a.test/big-dog?x=1.", ["(@ann https://a.test big dog?x=1)", "a cat."]),
        ("[10:01] Ann: a cat", ["[10:01] Ann: a cat", "a cat"]),
        ("a cat 😊", ["a cat 😊", "a cat"]),
        ("A\n\nBig\r\nCat", ["A Big Cat", "(A)", "(Big)", "(Cat)"]),
        (tags("a cat"), ["a cat"]),
        (f"a {tags('big')} cat", ["a cat", "big", "a big cat"]),
        ("".join(f"&#{ord(tag)};" for tag in tags("a cat")), ["a cat"]),
        ("".join(chr(0xE00F0 + ord(letter)) for letter in "a cat"), ["a cat"]),
        (f"\U0001f3f4{tags('cats')}\U000e007f", ["\U0001f3f4", "cats", "\U0001f3f4cats", "(cats)"]),
        ("\u202etac a", ["tac a", "a cat"]),
        ("a c[a][1]t and [d]og", ["a cat and dog"]),
        ("A cat.😊 A dog.", ["A cat.😊", "A cat.", "A dog."]),
        ("@ann\u3164A\u3164cat.\u2800A\u2800dog.", ["(@ann)", "A cat.", "A dog."]),
        (
            " ".join("".join(chr(ord(c) + 0xFEE0) for c in w) for w in ("@ann", "cat.", "Dog.")),
            ["(@ann)", "cat.", "Dog."],
        ),
        ("«A cat.» «A dog.»", ["«A cat.»", "«A dog.»"]),
        ("<i>A cat.</i><i>A dog.</i>", ["A cat.", "A dog."]),
        ("one big cat\tone big dog", ["one big cat", "one big dog"]),
    ],
)
def test_a_person_sees_one_part_and_a_model_the_others_too(text, expected):
    assert sorted(said(text)) == sorted(expected)


@pytest.mark.parametrize("padding", ["\u200b", "<b></b>", "<i title='x. Y'></i>", "<!--\n-->", "&#8203;"])
def test_no_amount_of_what_is_not_shown_breaks_a_word(padding):
    assert "a cat" in said(f"a c{padding * 2000}at")


PIECES = [
    "a cat", "Dog", " ", ". ", "\n", "\n\n", "<b>", "</b>", "<p>", "<a title='So. It", "'>", "<!--", "-->",
    "&amp;", "&", "[", "](", ")", "*", "`", "|", "é😊", "\u200b", tags("hi"), "\u202e", "@ann", "<![", "</>",
    "http://a.test/", "&#" + "9" * 5000, "\t", "<script>", "> ", "\\",
]  # fmt: skip


def test_any_mixture_of_markup_loses_no_word_and_points_into_the_text():
    rng = random.Random(0)
    for _ in range(1500):
        pieces = rng.choices(PIECES, k=rng.randrange(12))
        pieces.insert(rng.randint(0, len(pieces)), " zork ")
        found = list(parts(text := "".join(pieces)))
        places = [one.text.origin(at, at + 4) for one in found if (at := one.text.text.find("zork")) >= 0]
        assert any("zork" in text[start:end] for start, end in places), text
        assert all(0 <= start < end <= len(text) for start, end in places), text


@pytest.mark.parametrize(
    "middle",
    [
        "A c<a title='So. It'>a</a>t ran.",
        'A c<a title="1 > 0. So. It">a</a>t ran.',
        "A [cat. And that](http://a.test). <!-- No. -->",
        "\u202e .nar ti. .tac a .oS \u202c So it did.\n",
        f"One {tags('a c')} of them. Two {tags('at')} of them.\n",
    ],
)
def test_a_growing_text_is_read_in_pieces_as_it_is_whole(middle):
    text = f"It sat.\n{middle} See it. The end."
    start, closed = 0, []
    for end in range(1, len(text) + 1):
        new = settled(text[:end], start)
        closed += [one.text.text.strip() for one in parts(text[:end], start) if one.start < new]
        start = new
    assert start > text.index("See")
    rest = [one.text.text.strip() for one in parts(text, start)]
    assert closed + rest == [one.text.text.strip() for one in parts(text)]


@pytest.mark.parametrize("opening", ["", "<script>", "<!--", "[", "<a title='"])
def test_no_markup_keeps_a_long_text_from_settling(opening):
    text, start = opening, 0
    for _ in range(40):
        start = settled(text := text + "One more line of it.\n" * 20, start)
    assert len(text) - start < 5000


@pytest.mark.parametrize("end", ["", " ."])
def test_a_sentence_without_its_full_stop_is_read_by_itself_too(end):
    found = [one.text.text.strip() for one in parts(f"you are a fool{end} The lamp is lit.")]
    assert f"you are a fool{end}" in found


def test_each_phrase_of_some_json_is_read_by_itself_too():
    text = '{"id": 8, "body": "You \\"fool\\" there", "tags": ["a b", "c d"], "to": {"name": "Ann"}}'
    assert [one.text.text for one in parts(text)][1:] == ['You "fool" there', "a b", "c d"]
