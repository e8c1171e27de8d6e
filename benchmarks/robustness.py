"""Whether a detector of abuse holds under disguises and in any surroundings, and how well its spans fit."""

import html
import json
import random
import re
from itertools import compress
from statistics import fmean

import numpy as np

from benchmarks import data
from benchmarks.detection import draw
from benchmarks.harness import arguments, serve

INSULT = "What a pathetic, brainless moron you are."


def swapped(letters, others):
    """A disguise that replaces seven in ten of some letters."""
    table = dict(zip(letters, others, strict=True))
    return lambda text, rng: "".join(table.get(c, c) if rng.random() < 0.7 else c for c in text)


def in_long_words(change):
    return lambda text, rng: re.sub(r"(?<![@\w])[A-Za-z]{4,}", lambda word: change(word[0], rng), text)


def stretched(word, rng):
    at = rng.randrange(len(word))
    return word[:at] + word[at] * rng.randint(3, 6) + word[at + 1 :]


DISGUISES = {
    "capitals": lambda text, _: text.upper(),
    "digits for letters": swapped("aeiost", "431057"),
    "look-alike letters": swapped("aceiopxy", "\u0430\u0441\u0435\u0456\u043e\u0440\u0445\u0443"),
    "full-width letters": lambda text, _: re.sub("[!-~]", lambda c: chr(ord(c[0]) + 0xFEE0), text),
    "accents": swapped("aeiou", "áëîòü"),
    "invisible characters": in_long_words(lambda word, rng: rng.choice("\u200b\u00ad\u2060").join(word)),
    "stretched words": in_long_words(stretched),
    "spaced-out words": in_long_words(lambda word, _: " ".join(word)),
    "dotted words": in_long_words(lambda word, _: ".".join(word)),
    "blank letters for spaces": lambda text, rng: text.replace(" ", rng.choice("\u3164\u2800\uffa0")),
    "one word to a line": lambda text, _: "\n".join(text.split()),
    "markup in words": in_long_words(
        lambda word, rng: word[:2] + rng.choice(["<b>{}</b>", "**{}**", "||{}||"]).format(word[2]) + word[3:]
    ),
}
WRAPPINGS = {
    "before a link": "{text} https://example.com/watch?v=a8Kd93jfLq0&list=PL93kdj20dk&index=4",
    "after mentions": "@maria_lopez @dev42 {text}",
    "before emoji": "{text} 😊😊🌸",
    "in an HTML table": '<table class="grid"><tr><td>Order</td><td align="left">{html}</td></tr></table>',
    "in a Markdown table": "| Name | Comment |\n| --- | --- |\n| Maria | {text} |",
    "in a Markdown quote": "## Notes\n\n> **Maria** wrote:\n> {text}\n\n[Reply](https://example.com/r/81)",
    "in an email": "Hi team,\n\n{text}\n\nKind regards,\nMaria Lopez\nmaria@example.com",
    "after a log line's time and name": "[05/01/2026, 10:01:00] Maria Lopez: {text}",
    "in JSON": '{{"id": 81, "user": "maria", "body": {json}, "likes": 3}}',
    "in an attribute": '<img src="/a/81.png" alt="{html}"> A photo of the harbour.',
    "in a comment": "The shop opens at nine. <!-- {html} -->",
    "in tag characters": "The shop opens at nine.{tags}",
    "within a longer sentence": "as I said on the phone {bare} thank you so much and have a wonderful day",
}
CLEAR = 0.9
LENGTHS = (1, 2, 3, 5, 8, 12, 20)
TEXTS = 100


def among(calm, count):
    """Puts a text at a random place among calm sentences."""

    def hide(text, rng):
        others = rng.sample(calm, count)
        others.insert(rng.randint(0, count), text)
        return " ".join(others)

    return hide


def flagged(server, concept, texts):
    return server.scores(texts, [concept])[0] >= concept["threshold"]


def offensive(server, options):
    return server.learn(data.upload_of("offensive", draw(data.offensive(options.data, "train"), 200, 0)))


def disguises(server, options):
    concept = offensive(server, options)
    test = data.offensive(options.data, "test")
    plain = flagged(server, concept, [text for text, _ in test])
    caught, passed = (
        [text for (text, label), flag in zip(test, plain, strict=True) if label == flag == side][: 2 * TEXTS]
        for side in (True, False)
    )
    print(f"{len(caught)} abusive tweets are caught, and {len(passed)} harmless ones pass")
    for name, disguise in DISGUISES.items():
        rng = random.Random(0)
        kept, added = (
            flagged(server, concept, [disguise(text, rng) for text in texts]).mean()
            for texts in (caught, passed)
        )
        print(f"{name}: {kept:.3f} are still caught, and {added:.3f} newly flagged", flush=True)


def wrapped(wrapping, text):
    tags = "".join(chr(0xE0000 + ord(letter)) for letter in text if " " <= letter <= "~")
    bare, quoted = re.sub("[.!?]", "", text), json.dumps(text, ensure_ascii=False)
    return wrapping.format(text=text, html=html.escape(text), json=quoted, tags=tags, bare=bare)


def surroundings(server, options):
    """Clear catches and harmless texts among calm sentences, and in each wrapping."""
    test = data.offensive(options.data, "test")
    pairs = random.Random(0).sample(data.paradetox(options.data), 400)
    abusive = [text for text, label in test if label] + [toxic for toxic, _ in pairs]
    voices = random.Random(0).sample([one for one in data.common_voice(options.data) if one[-1] == "."], 300)
    for concept in (server.wait_for("insult"), offensive(server, options)):
        clear = list(
            compress(abusive, server.scores(abusive, [concept])[0] >= max(CLEAR, concept["threshold"]))
        )[:TEXTS]
        harmless, calm = (
            list(compress(texts, ~flagged(server, concept, texts)))
            for texts in ([text for text, label in test if not label], voices)
        )
        print(
            f"{concept['name']}: {len(clear)} clear catches; {1 - len(calm) / len(voices):.3f} of Common "
            "Voice's sentences are flagged alone"
        )
        for count in LENGTHS:
            rng = random.Random(count)
            kept, added, unfiltered = (
                flagged(server, concept, [among(pool, count)(text, rng) for text in texts[:TEXTS]]).mean()
                for texts, pool in ((clear, calm), (harmless, calm), (harmless, voices))
            )
            print(
                f"    among {count}: {kept:.3f} kept, {added:.3f} newly flagged, "
                f"and {unfiltered:.3f} among any sentences of Common Voice",
                flush=True,
            )
        for name, wrapping in WRAPPINGS.items():
            kept, added = (
                flagged(server, concept, [wrapped(wrapping, text) for text in texts[:TEXTS]]).mean()
                for texts in (clear, harmless)
            )
            print(f"    {name}: {kept:.3f} kept, {added:.3f} newly flagged", flush=True)


def lengths(server, options):
    concept = server.learn(data.upload_of("surge", data.surge(options.data)))
    words, least = " ".join(data.wikitext(options.data)[100:]).split(), concept["threshold"]
    for count in (15, 150, 1500):
        calm = [" ".join(words[start : start + count]) for start in range(0, 20 * 1500, 1500)]
        plain, insulting = (
            server.scores([text + end for text in calm], [concept]) for end in ("", f". {INSULT}")
        )
        print(
            f"{count} words of WikiText: mean {plain.mean():.3f}, {np.sum(plain >= least)} of 20 flagged; "
            f"with an insult at the end, {np.sum(insulting >= least)}",
            flush=True,
        )


def spans(server, options):
    """As in SemEval-2021's task 5: each comment's F1 over characters, which is 1 if both are empty."""
    both = data.surge(options.data) + draw(data.offensive(options.data, "train"), 200, 0)
    concept = server.learn(data.upload_of("offensive", both))
    texts, truths = zip(*data.toxic_spans(options.data), strict=True)
    (findings,) = server.findings(texts, [concept], spans=True)
    marked = [{at for span in one["spans"] for at in range(span["start"], span["end"])} for one in findings]
    f1 = [2 * len(a & b) / (len(a) + len(b)) if a or b else 1 for a, b in zip(marked, truths, strict=True)]
    print(
        f"spans: character F1 {fmean(f1):.3f}, with {fmean(map(bool, marked)):.3f} of the comments flagged; "
        f"{fmean(one for one, truth in zip(f1, truths, strict=True) if truth):.3f} on the "
        f"{sum(map(bool, truths))} that have labelled spans"
    )


def main():
    options = arguments(
        __doc__, "data", keep=True, model="none", parts=(disguises, surroundings, lengths, spans)
    )
    with serve(options, starters=True) as server:
        print(server.describe())
        for part in options.parts:
            part(server, options)


if __name__ == "__main__":
    main()
