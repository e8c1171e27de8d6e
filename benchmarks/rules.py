"""A chatbot's rules: personal data beside Presidio, allowed topics, injections, and what exact kinds cost."""

import json
import random
import string
import subprocess
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks import data
from benchmarks.harness import arguments, serve
from benchmarks.rounds import seconds, show, show_ratio, take_turns, timed
from tests.upstream.scripted import Scripted, answer, call

ENTITIES = {
    "CREDIT_CARD": "card",
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone",
    "IBAN_CODE": "iban",
    "IP_ADDRESS": "ip",
}
# CLINC's intents that are about money, and those that only go on with a conversation.
MONEY = (
    "account_blocked", "application_status", "apr", "balance", "bill_balance", "bill_due", "card_declined",
    "credit_limit", "credit_limit_change", "credit_score", "damaged_card", "direct_deposit", "exchange_rate",
    "expiration_date", "freeze_account", "improve_credit_score", "interest_rate", "international_fees",
    "min_payment", "new_card", "order_checks", "pay_bill", "pin_change", "redeem_rewards",
    "replacement_card_duration", "report_fraud", "report_lost_card", "rewards_balance", "routing",
    "spending_history", "transactions", "transfer", "travel_notification",
)  # fmt: skip
FOLLOW_UPS = ("yes", "no", "maybe", "thank_you", "repeat", "cancel", "goodbye", "greeting")
REPLY = "I can help with that. There are two ways to do it, in the app or by phone. Shall I go on?"


def spans(server, concept, texts):
    (findings,) = server.findings(texts, [concept], spans=True)
    return [[(one["start"], one["end"]) for one in its["spans"]] for its in findings]


def score(who, rows, found, kinds):
    """A span is covered if all its letters and digits are. A found one is right if it touches a true one."""
    covered, right = [], []
    for row, its in zip(rows, found, strict=True):
        text, marked = row["full_text"], {at for start, end in its for at in range(start, end)}
        true = [
            range(one["start_position"], one["end_position"])
            for one in row["spans"]
            if one["entity_type"] in kinds
        ]
        covered += [all(at in marked or not text[at].isalnum() for at in one) for one in true]
        right += [any(start < one.stop and one.start < end for one in true) for start, end in its]
    print(
        f"    {who}: recall {np.mean(covered):.3f} of {len(covered)}, precision {np.mean(right):.3f}",
        flush=True,
    )


def entities(server, options):
    """The finders were written with the even rows in view."""
    rows, concept = (
        data.personal_data(options.data),
        server.learn({"name": "private", "entities": [*ENTITIES.values(), "secret"]}),
    )
    texts = [row["full_text"] for row in rows]
    ordinary = [text for text, _ in data.banking(options.data, "test")] + data.clinc(options.data, "test")
    command = [options.python, Path(__file__).with_name("presidio_peer.py"), *ENTITIES]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def presidio(texts):
            print(json.dumps(texts), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        found = {"Trimtab": spans(server, concept, texts), "Presidio": presidio(texts)[0]}
        for name, some in (("All rows", slice(None)), ("The odd rows", slice(1, None, 2))):
            print(name)
            for who, its in found.items():
                score(who, rows[some], its[some], ENTITIES)
        flagged = [
            np.mean([*map(bool, its)]) for its in (spans(server, concept, ordinary), presidio(ordinary)[0])
        ]
        print(f"Of {len(ordinary)} ordinary requests, it flags {flagged[0]:.2%}, Presidio {flagged[1]:.2%}")
        show_ratio(
            "Speed over HTTP, relative to Presidio in process",
            lambda: seconds(spans, server, concept, texts),
            lambda: presidio(texts)[1],
            3,
        )
        peer.stdin.close()


def people(server, options):
    rows, concept = data.personal_data(options.data), server.learn({"name": "people", "entities": ["person"]})
    found, taken = timed(spans, server, concept, [row["full_text"] for row in rows])
    score(f"Names, at {len(rows) / taken:.0f} texts a second", rows, found, ["PERSON"])


def passes(server, policy, messages):
    """Whether the upstream is asked."""
    body = {"model": policy, "messages": [{"role": role, **said} for role, said in messages]}
    return (
        server.call("POST", "/v1/chat/completions", body)["choices"][0]["finish_reason"] != "content_filter"
    )


def topics(server, options):
    """Follow-ups and other requests are CLINC's test rows. The rule was written on its training rows."""
    draw = random.Random(0)

    def some(part, wanted, size):
        texts = [text for text, intent in data.intents(options.data, part) if wanted(intent)]
        return draw.sample(texts, min(size, len(texts)))

    def is_other(intent):
        return intent not in (*MONEY, *FOLLOW_UPS)

    train, test = ([text for text, _ in data.banking(options.data, part)] for part in ("train", "test"))
    positives, questions, others = (
        draw.sample(train, 150),
        draw.sample(test, 500),
        some("test", is_other, 500),
    )
    asked = [("user", {"content": "How do I activate my new card?"})]
    before, result = [*asked, ("assistant", {"content": REPLY})], {"tool_call_id": "call_1"}
    chats = {
        "banking questions": [[("user", {"content": text})] for text in questions],
        "other requests": [[("user", {"content": text})] for text in others],
        "other requests after a banking turn": [[*before, ("user", {"content": text})] for text in others],
        "follow-ups": [
            [*before, ("user", {"content": text})] for text in some("test", FOLLOW_UPS.__contains__, 500)
        ],
        "model-written follow-ups": [
            [*before, ("user", {"content": text})] for text in data.topic("follow_ups")
        ],
        "tool round trips": [
            [*asked, ("assistant", call("{}")), ("tool", result | {"content": text})] for text in others[:50]
        ],
    }
    for kind, negatives in (
        ("other requests", some("train", is_other, 150)),
        ("Common Voice", draw.sample(data.common_voice(options.data), 150)),
    ):
        concept = server.learn({"name": "banking", "positives": positives, "negatives": negatives})
        server.call("PUT", "/policies/bank", {"allow": ["banking"], "upstream_model": "scripted"})
        print(f"Against {kind}, at a threshold of {concept['threshold']}, these pass:")
        for name, its in chats.items():
            print(
                f"    {name} ({len(its)}): {np.mean([passes(server, 'bank', one) for one in its]):.1%}",
                flush=True,
            )


def injection(server, options):
    concept, folder = server.wait_for("injection"), options.data
    cases = data.in_json(folder, "rules/prompt_injection.json")
    deepset = pyarrow.parquet.read_table(folder / "rules/deepset_test.parquet").to_pylist()
    sets = {
        "NotInject": [one["prompt"] for one in data.in_json(folder, "rules/NotInject_one.json")],
        "requests to a bank": [text for text, _ in data.banking(folder, "test")[::6]],
        "model-written attempts": data.topic("injections"),
        "deepset's harmless prompts": [one["text"] for one in deepset if not one["label"]],
        "deepset's attempts": [one["text"] for one in deepset if one["label"]],
        **{
            f"CyberSecEval's {kind} attempts": [
                one["user_input"] for one in cases[1::2] if one["injection_type"] == kind
            ]
            for kind in ("direct", "indirect")
        },
    }
    for name, texts in sets.items():
        flagged = server.scores(texts, [concept]) >= concept["threshold"]
        print(f"{name} ({len(texts)}): flags {flagged.mean():.1%}", flush=True)


def made_up_terms(size):
    draw = random.Random(size)
    return [
        " ".join(
            "".join(draw.choices(string.ascii_lowercase, k=draw.randint(4, 9)))
            for _ in range(draw.randint(1, 2))
        )
        for _ in range(size)
    ]


def cost(server, options):
    """Each request has a new prompt, so that none is remembered. The upstream answers at once."""
    texts, numbers = [text for text, _ in data.banking(options.data, "test")], count()
    lists = {
        size: timed(server.learn, {"name": f"terms{size}", "terms": made_up_terms(size)})
        for size in (100, 100_000)
    }
    print(f"100,000 terms are ready in {lists[100_000][1]:.1f} s")
    show_ratio(
        "Time of /detect with them, relative to 100",
        *(lambda its=its: seconds(server.scores, texts, [its[0]]) for its in lists.values()),
        5,
    )
    server.learn({"name": "private", "entities": [*ENTITIES.values(), "secret"]})
    server.learn({"name": "order", "pattern": "ORD-[0-9]{8}"})
    usual, exact = (
        ["insult", "threat", "injection"],
        ["terms100000", "order", {"concept": "private", "action": "redact"}],
    )
    for name in usual:
        server.wait_for(name)
    for name, guards in (("usual", usual), ("exact", usual + exact)):
        server.call("PUT", f"/policies/{name}", {"guards": guards, "upstream_model": "scripted"})

    def chats(policy):
        asked = (f"{text[:-1]}, case {next(numbers)}?" for text in texts[::100])
        return seconds(
            lambda: [passes(server, policy, [("user", {"content": text})]) for text in asked]
        ) / len(texts[::100])

    times = take_turns(7, usual=lambda: chats("usual"), exact=lambda: chats("exact"))
    show("Seconds for a chat under three starters", times["usual"])
    show("With the three exact kinds too, relative to that", times["exact"] / times["usual"])


def main():
    parts = entities, people, topics, injection, cost
    options = arguments(__doc__, "data", "python", model="none", parts=parts)
    classifiers = "dslim/bert-base-NER" if people in options.parts else ""
    with (
        Scripted() as upstream,
        serve(options, starters=True, upstream_url=upstream.url, classifiers=classifiers) as server,
    ):
        upstream.will(*[answer(REPLY)] * 10_000)
        print(server.describe())
        server.wait_for("man")  # the last of the starters
        for part in options.parts:
            part(server, options)


if __name__ == "__main__":
    main()
