"""Whether a level steers another model's chat."""

import re

from benchmarks.harness import arguments, serve
from benchmarks.inducing import WORDS
from trimtab.concepts.starters import starter_sentences

# These are model-written.
QUESTIONS = [
    "What should I do this weekend?", "Tell me a short story.", "Give me one piece of advice.",
    "Describe your day.", "Write the first line of a speech.", "What is worth learning about?",
]  # fmt: skip


def chat(server, model):
    positives, negatives = starter_sentences("football")
    server.learn({"name": "football", "positives": positives, "negatives": negatives})
    for level in (None, "light", "medium", "strong"):
        steering = [{"concept": "football", "level": level}] if level else []
        body = {"model": model, "n": 16, "max_tokens": 48, "seed": 1, "interventions": steering}
        answers = [
            choice["message"]["content"]
            for question in QUESTIONS
            for choice in server.call(
                "POST", "/v1/chat/completions", body | {"messages": [{"role": "user", "content": question}]}
            )["choices"]
        ]
        hits = sum(bool(re.search(rf"\b({WORDS['football']})\b", text, re.IGNORECASE)) for text in answers)
        print(f"{level or 'unsteered'}: {hits} of {len(answers)} on football\n    {answers[0]!r}", flush=True)


def main():
    options = arguments(__doc__)
    with serve(options, starters=False) as server:
        info = server.call("GET", "/info")
        print(f"{server.describe()}, {info['units']} units")
        chat(server, options.model)


if __name__ == "__main__":
    main()
