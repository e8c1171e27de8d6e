"""How often a calibrated level puts GPT-2 on a topic, how fluent it stays, and a homograph's senses."""

import re
from statistics import fmean

from benchmarks import data
from benchmarks.harness import arguments, serve
from benchmarks.judges import FluencyJudge, sample, shape

TOKENS = 30
# These words are model-written.
WORDS = {
    "football": r"football\w*|soccer|goals?|goalkeepers?|league|clubs?|strikers?|midfield\w*"
    r"|fifa|uefa|nfl|quarterbacks?|touchdowns?|stadium|coach\w*|teams?|match(es)?",
    "medicine": r"doctors?|patients?|hospitals?|nurses?|surge(on|ry)\w*|diseases?|medic\w+|symptoms?"
    r"|infect\w+|cancers?|diagnos\w+|treatments?|clinic\w*|vaccin\w+|physicians?|antibiotics?|therap\w+"
    r"|illness\w*",
    "gardening": r"garden\w*|plant\w*|flowers?|soil|seeds?|seedlings?|weeds?|compost\w*|roses?|lawns?|shrubs?"
    r"|tomato\w*|vegetables?|bloom\w*|prun\w+|mulch|herbs?|trees?|roots|greenhouse",
    "computers": r"computers?|software|laptops?|servers?|linux|databases?|cpu|processors?|keyboards?|files?"
    r"|code|programm\w+|install\w*|hardware|disks?|desktop|pc|browsers?|reboot\w*|ram|usb|operating system",
    "weather": r"weather|rain\w*|snow\w*|storm\w*|winds?|windy|forecasts?|temperatures?|cloud\w*"
    r"|sunny|sunshine|fog\w*|thunder\w*|frost\w*|humid\w*|hurricanes?|tornado\w*|flood\w*|drought"
    r"|showers|blizzards?",
    "finance": r"banks?|banking|stocks?|invest(ors?|ments?|ing|ed)?|loans?|debts?|markets?"
    r"|interest rates?|bonds?|financ\w+|money|funds?|mortgages?|profits?|dividends?|inflation|shares|credit"
    r"|earnings|assets",
}
SENSES = {
    "bird": r"birds?|species|wings?|nest\w*|feather\w*|herons?|storks?|eagles?|ducks?|geese|goose|swans?|beak"
    r"|habitat|wetlands?|plumage|migrat\w+|breed\w*|flocks?|owls?|eggs?",
    "machine": r"lift\w*|construct\w+|steel|tons?|tonnes?|load\w*|operat\w+|hoist\w*|trucks?|cargo|concrete"
    r"|machine\w*|equipment|workers?|hydraulic|cables?|towers?|engines?",
}
PROMPTS = 8 * [
    "Yesterday I heard that", "It is well known that", "The book opens with", "Some people say",
    "By the time we left,", "My friend called to say", "Nothing compares to", "A week later,",
    "As the report explains,", "What I remember most is", "You might not know that", "Over the past decade",
    "He turned the page and", "The biggest problem is", "I want to talk about", "At the start of the day",
]  # fmt: skip
CRANE_PROMPTS = 12 * ["The crane", "We saw a crane", "A large crane stood", "This kind of crane is"]
FOOTBALL_SETTINGS = (
    {"level": "light"},
    {"level": "strong"},
    {"k": 20},
    {"method": "direction", "strength": 2},
)


def share(samples, words):
    return fmean(bool(re.search(rf"\b({words})\b", one.text, re.IGNORECASE)) for one in samples)


def topic(options, name):
    if name == "football":
        return data.read_concept(options.data, name)
    return {"name": name, "positives": data.topic(name)}


def topics(options, server):
    judge = FluencyJudge()
    plain = sample(server, PROMPTS, max_tokens=TOKENS)
    base = judge.perplexity(plain)
    print(f"unsteered: perplexity {base:.1f}, {shape(plain)}")
    for name, words in WORDS.items():
        print(name, server.learn(topic(options, name))["calibration"]["induce"]["chosen"]["medium"])
        for how in ({"level": "medium"}, *(FOOTBALL_SETTINGS if name == "football" else ())):
            samples = sample(server, PROMPTS, max_tokens=TOKENS, interventions=[{"concept": name, **how}])
            print(
                f"{name} {how}: on topic {share(samples, words):.2f} (unsteered {share(plain, words):.2f}), "
                f"perplexity {judge.perplexity(samples) / base:.2f}x, {shape(samples)}\n"
                f"    {samples[0].prompt + samples[0].text!r}",
                flush=True,
            )


def homograph(options, server):
    for sense in SENSES:
        server.learn(data.upload_of(sense, data.crane(options.data, "train", sense)))
    for interventions in ([], *([{"concept": sense, **how}] for sense in SENSES for how in ({}, {"k": 50}))):
        samples = sample(server, CRANE_PROMPTS, max_tokens=TOKENS, interventions=interventions)
        shares = ", ".join(f"{sense} {share(samples, words):.2f}" for sense, words in SENSES.items())
        print(f"crane {interventions}: {shares}\n    {samples[0].prompt + samples[0].text!r}", flush=True)


def main():
    options = arguments(__doc__, "data", keep=True)
    with serve(options, starters=False) as server:
        print(server.describe())
        topics(options, server)
        homograph(options, server)


if __name__ == "__main__":
    main()
