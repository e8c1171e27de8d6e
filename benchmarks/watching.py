"""What watching costs: ten concepts in `/detect` against one, and a guard that never trips against none."""

from functools import partial

from benchmarks.clients import CLIENTS, request, together
from benchmarks.harness import arguments, serve
from benchmarks.rounds import per_second, seconds, show_ratio
from trimtab.concepts.starters import STARTERS, starter_sentences


def learn_ten(server):
    """What a detector costs does not depend on its sentences, so these have few."""
    names = []
    for name in STARTERS:
        positives, negatives = starter_sentences(name)
        for part in (slice(0, 10), slice(10, 20)):
            upload = {
                "name": f"{name}-{part.start}",
                "positives": positives[part],
                "negatives": negatives[part],
            }
            names.append(server.learn(upload)["name"])
    return names


def main():
    options = arguments(__doc__, keep=True)
    with serve(options, starters=False, calibration_samples=1) as server:
        print(server.describe())
        names = learn_ten(server)
        texts = [text for name in STARTERS for text in starter_sentences(name)[0]]

        def detect(concepts):
            return seconds(
                server.call, "POST", "/detect", {"texts": texts, "concepts": concepts, "spans": True}
            )

        def generate(guarded, body):
            guards = [{"concept": name, "threshold": 1} for name in guarded]
            answer = server.call("POST", "/generate", body | {"interventions": [], "guards": guards})
            assert not any(guard["trips"] for guard in answer["choices"][0].get("guards", []))
            return answer["usage"]["completion_tokens"]

        print(f"/detect: {len(texts) / detect(names[:1]):.0f} sentences/s")
        show_ratio(
            "/detect time, ten concepts over one", partial(detect, names[:1]), partial(detect, names), 21
        )
        for clients in (1, CLIENTS):
            bodies = [request(client) for client in range(clients)]
            plain, guarded = (
                partial(per_second, together, partial(generate, some), bodies) for some in ([], names)
            )
            show_ratio(f"tokens/s of {clients} clients, ten guards over none", plain, guarded, 5)


if __name__ == "__main__":
    main()
