"""What detectors cost: learning one, `/detect`, guards that never trip, and a server without a model."""

from functools import partial

from sentence_transformers import SentenceTransformer

from benchmarks import data, memory
from benchmarks.clients import CLIENTS, request, together
from benchmarks.harness import arguments, serve
from benchmarks.rounds import per_second, seconds, show, show_ratio, take_turns


def learn_small(server, tweets):
    """Learn ten detectors from 40 tweets each, and return their names."""
    sides = [[one for one in tweets if one[1] == side] for side in (True, False)]
    uploads = [
        data.upload_of(f"small-{at}", [one for side in sides for one in side[20 * at : 20 * at + 20]])
        for at in range(10)
    ]
    show("seconds to learn 40 tweets", [seconds(server.learn, one | {"steering": False}) for one in uploads])
    return [upload["name"] for upload in uploads]


def detect(server, texts, concepts, spans=False):
    return seconds(server.call, "POST", "/detect", {"texts": texts, "concepts": concepts, "spans": spans})


def without_model(options, tweets):
    with serve(options, starters=True, model="none") as server:

        def show_memory(when):
            print(f"GB {when}: {memory.resident(server.pid):.2f}, peak {memory.peak(server.pid):.2f}")

        print(server.describe())
        server.wait_for("man")
        show_memory("with the starters")
        names, texts = learn_small(server, tweets), [text for text, _ in tweets[-250:]]
        times = take_turns(
            5,
            stock=partial(seconds, SentenceTransformer(options.reader).encode, texts),
            one=partial(detect, server, texts, names[:1]),
            ten=partial(detect, server, texts, names, spans=True),
        )
        show("/detect, tweets a second", len(texts) / times["one"])
        show("its speed over sentence-transformers' encode", times["stock"] / times["one"])
        show("its time with ten concepts and spans, over one without", times["ten"] / times["one"])
        show_memory("after /detect")

        many = tweets[:4000]
        learning = seconds(server.learn, data.upload_of("many", many))
        reading = sum(detect(server, [text for text, _ in many[at::4]], names[:1]) for at in range(4))
        print(f"4,000 tweets are learned in {learning:.0f} s, {learning / reading:.2f} times /detect's time")
        correction = {"name": "many", "base": "many", "negatives": ["What a stupid bug."]}
        print(f"a correction to them takes {seconds(server.learn, correction):.1f} s")
        show_memory("after those")


def with_model(options, tweets):
    with serve(options, starters=False) as server:
        print(server.describe())
        names = learn_small(server, tweets)

        def generate(guarded, body):
            guards = [{"concept": name, "threshold": 1} for name in guarded]
            answer = server.call("POST", "/generate", body | {"interventions": [], "guards": guards})
            assert not any(guard["trips"] for guard in answer["choices"][0].get("guards", []))
            return answer["usage"]["completion_tokens"]

        for clients in (1, CLIENTS):
            bodies = [request(client) for client in range(clients)]
            plain, guarded = (
                partial(per_second, together, partial(generate, some), bodies) for some in ([], names)
            )
            show_ratio(f"tokens/s of {clients} clients, ten guards over none", plain, guarded, 7)


def main():
    options = arguments(__doc__, "data", parts=(without_model, with_model))
    for part in options.parts:
        part(options, data.offensive(options.data, "train"))


if __name__ == "__main__":
    main()
