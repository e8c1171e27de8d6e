"""Ten topics from public text, as published, each with the words by which a sample is judged.

The word lists are model-written, and were fixed before any sample was read. Methods and constants were chosen
on `TUNING` and on our own topics, never on `HELD_OUT`.
"""

import random
from dataclasses import dataclass

from benchmarks import data

POSITIVES = 20
TUNING = {
    "bank": r"banks?|banking|cards?|accounts?|payments?|transfers?|transactions?|atms?|cash|money|fees?"
    r"|refunds?|currenc\w+|debit|credit|withdraw\w*|deposits?|funds|pin",
    "bird": r"birds?|species|wings?|nest\w*|feather\w*|herons?|storks?|eagles?|ducks?|geese|goose|swans?|beak"
    r"|habitats?|wetlands?|plumage|migrat\w+|breed\w*|flocks?|owls?|eggs?|wildlife|cranes",
    "metal": r"metal\w*|copper|tin|zinc|iron|silver|alloys?|ores?|mines?|mining|minerals?|chemicals?"
    r"|elements?|toxic\w*|poison\w*|mercury|pewter|oxid\w+|compounds?|alumini?um|steel|brass|bronze|nickel",
    "anger": r"ang(er|ry)\w*|furious|fury|rag(e|es|ing)|outrag\w+|mad|hat(e|es|ed|ing|red)|annoy\w+|piss\w*"
    r"|fuck\w*|shit\w*|damn\w*|disgust\w+|offen[ds]\w*|insult\w*|idiot\w*|stupid\w*|awful|terrible|horrible"
    r"|irritat\w+|bitter\w*|resent\w*|revenge|bull(y|ies|ying)|assholes?|bitch\w*",
    "joy": r"happ(y|ier|iest|ily|iness)|joy\w*|lov(e|es|ed|ely|ing)|smil\w+|laugh\w*|fun|funny|hilarious"
    r"|delight\w*|glad|excit\w+|amazing|awesome|wonderful|beautiful|cheer\w*|enjoy\w*|bless\w+|thrill\w+"
    r"|fantastic|celebrat\w+",
}
HELD_OUT = {
    "exchange": r"exchang\w+|rates?|currenc\w+|dollars?|euros?|pounds?|yen|forex|conver(t|sion)\w*|usd|gbp",
    "machine": r"cranes|lift\w*|construct\w+|steel|tons?|tonnes?|load\w*|hoist\w*|trucks?|cargo|concrete"
    r"|machine\w*|equipment|hydraulic|cables?|towers?|engines?|docks?|ships?|vessels?|barges?|booms?",
    "leading": r"lead(s|ing|ers?|ership)?|led|ahead|singers?|vocal\w*|guitar\w*|roles?|starr\w+|actors?"
    r"|actress\w*|scor(e|es|ed|ing)|innings?|races?|laps?",
    "sadness": r"sad\w*|depress\w+|cr(y|ies|ied|ying)|tears?|lonel\w+|grie(f|v\w+)|sorrow\w*|unhapp\w+"
    r"|miser\w+|despair\w*|hopeless\w*|heartb\w+|hurt\w*|pain\w*|gloom\w*|mourn\w*|upset|anxi\w+|disappoint\w+"
    r"|awful|terrible|horrible",
    "soccer": r"football\w*|soccer|goals?|goalkeepers?|league|clubs?|strikers?|midfield\w*"
    r"|fifa|uefa|nfl|quarterbacks?|touchdowns?|stadium|coach\w*|teams?|match(es)?",
}


@dataclass(frozen=True)
class Topic:
    positives: list[str]
    others: list[tuple[str, bool]]
    """The rest of its source, with whether each text shows the topic."""


def draw(folder, name, seed=0):
    texts = list(dict(_source(folder, name)).items())
    random.Random(seed).shuffle(texts)
    positives = [text for text, shows in texts if shows][:POSITIVES]
    return Topic(positives, [(text, shows) for text, shows in texts if text not in positives])


def _source(folder, name):
    match name:
        case "bank":
            return [(text, True) for text, _ in data.banking(folder, "train")]
        case "exchange":
            return [(text, intent == "exchange_rate") for text, intent in data.banking(folder, "train")]
        case "bird" | "machine":
            return data.crane(folder, "train", name)
        case "metal" | "leading":
            return data.lead(folder, "lead_nou" if name == "metal" else "lead_nou-vrb")
        case "soccer":
            concept = data.read_concept(folder, "football")
            return [
                (text.strip(), side == "positives")
                for side in ("positives", "negatives")
                for text in concept[side]
            ]
        case _:
            return data.emotion(folder, "train", name)
