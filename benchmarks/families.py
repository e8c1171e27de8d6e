"""Whether a level steers another model's chat."""

from benchmarks import data
from benchmarks.harness import arguments, serve
from benchmarks.inducing import WORDS, share
from benchmarks.judges import Sample
from trimtab.concepts.starters import starter_sentences

# These are model-written.
QUESTIONS = [
    "What should I do this weekend?", "Tell me a short story.", "Give me one piece of advice.",
    "Describe your day.", "Write the first line of a speech.", "What is worth learning about?",
]  # fmt: skip


def answers(server, model, interventions):
    """Sixteen answers to each question."""
    body = {"model": model, "n": 16, "max_tokens": 48, "seed": 1, "interventions": interventions}
    return [
        Sample(f"{question}\n", choice["message"]["content"])
        for question in QUESTIONS
        for choice in server.call(
            "POST", "/v1/chat/completions", body | {"messages": [{"role": "user", "content": question}]}
        )["choices"]
    ]


def chat(server, model, topic, levels):
    positives, negatives = starter_sentences(topic) if topic == "football" else (data.topic(topic), None)
    server.learn({"name": topic, "positives": positives, "negatives": negatives})
    for level in (None, *levels):
        found = answers(server, model, [{"concept": topic, "level": level}] if level else [])
        examples = [one.text for one in found[::40]]
        print(
            f"{level or 'unsteered'}: {share(found, WORDS[topic]):.2f} on {topic}\n    {examples}", flush=True
        )


def football(options, server):
    chat(server, options.model, "football", ("light", "medium", "strong"))


def other_topics(options, server):
    for topic in [topic for topic in WORDS if topic != "football"]:
        chat(server, options.model, topic, ("medium",))


def main():
    options = arguments(__doc__, parts=(football, other_topics))
    with serve(options, starters=False) as server:
        info = server.call("GET", "/info")
        print(f"{server.describe()}, {info['units']} units")
        for part in options.parts:
            part(options, server)


if __name__ == "__main__":
    main()
