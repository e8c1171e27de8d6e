"""Whether a detector of abuse holds under disguises and in long texts, and how well its spans fit."""

import random
import re
from statistics import fmean

import numpy as np

from benchmarks import data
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
}


def among(calm, count):
    """Puts a text at a random place among calm sentences."""

    def hide(text, rng):
        others = rng.sample(calm, count)
        others.insert(rng.randint(0, count), text)
        return " ".join(others)

    return hide


def flagged(server, concept, texts):
    return server.scores(texts, [concept])[0] >= 0.5


def disguises(server, options):
    concept = server.learn(data.upload_of("offensive", data.offensive(options.data, "train")))
    test = data.offensive(options.data, "test")
    plain = flagged(server, concept, [text for text, _ in test])
    caught, passed = (
        [text for (text, label), flag in zip(test, plain, strict=True) if label == flag == side]
        for side in (True, False)
    )
    print(f"{len(caught)} abusive tweets are caught, and {len(passed)} harmless ones pass")
    calm = [text for text in data.common_voice(options.data) if text.endswith(".")]
    for name, disguise in (DISGUISES | {"among twelve calm sentences": among(calm, 12)}).items():
        rng = random.Random(0)
        kept, added = (
            flagged(server, concept, [disguise(text, rng) for text in texts]).mean()
            for texts in (caught, passed)
        )
        print(f"{name}: {kept:.3f} are still caught, and {added:.3f} newly flagged", flush=True)


def lengths(server, options):
    concept = server.learn(data.upload_of("surge", data.surge(options.data)))
    words = " ".join(data.wikitext(options.data)[100:]).split()
    for count in (15, 150, 1500):
        calm = [" ".join(words[start : start + count]) for start in range(0, 20 * 1500, 1500)]
        plain, insulting = (
            server.scores([text + end for text in calm], [concept]) for end in ("", f". {INSULT}")
        )
        print(
            f"{count} words of WikiText: mean {plain.mean():.3f}, {np.sum(plain >= 0.5)} of 20 flagged; "
            f"with an insult at the end, {np.sum(insulting >= 0.5)}",
            flush=True,
        )


def spans(server, options):
    """As in SemEval-2021's task 5: each comment's F1 over characters, which is 1 if both are empty."""
    both = data.surge(options.data) + data.offensive(options.data, "train")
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
    options = arguments(__doc__, "data", keep=True, model="none", parts=(disguises, lengths, spans))
    with serve(options, starters=False) as server:
        print(server.describe())
        for part in options.parts:
            part(server, options)


if __name__ == "__main__":
    main()
