"""Generation over HTTP: against the baselines, and streamed."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import memory
from benchmarks.clients import CLIENTS, Streams, request, together
from benchmarks.harness import serve
from benchmarks.rounds import per_second
from benchmarks.speed.baselines import Recipe, Stock, against_baselines
from trimtab.concepts.starters import STEERING


def write(server, body):
    return server.call("POST", "/generate", body)["usage"]["completion_tokens"]


def to_full_length(server, bodies):
    """With other seeds for those that end early, so that batches of all kinds are equally full."""

    def lengthened(body):
        while write(server, body) < body["max_tokens"]:
            body = body | {"seed": body["seed"] + 1000}
        return body

    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lengthened, bodies))


def throughput(server, stock, options):
    recipe, ours = Recipe(options.model), partial(write, server)
    bodies = to_full_length(server, [request(client) for client in range(CLIENTS)])
    experts = server.call("GET", f"/concepts/{STEERING[0]}/experts?limit=50")["items"]
    against_baselines(
        options.rounds,
        [body["prompt"] for body in bodies],
        partial(recipe.generate, experts=experts),
        stock,
        one=partial(together, ours, bodies[::15], clients=1),
        many=partial(together, ours, bodies),
    )
    for label, clients, some in (("one client", 1, bodies[:8]), (f"{CLIENTS} clients", CLIENTS, 3 * bodies)):
        streams = Streams(server)
        print(
            f"{label}, streamed: {per_second(together, streams.write, some, clients):.0f} tokens/s, {streams}"
        )


def main(options):
    with serve(options, starters=True, calibration_samples=1) as server:
        print(server.describe())
        for name in STEERING:
            server.wait_for(name)
        stock = Stock(options.model, options.dtype)
        throughput(server, stock, options)
        print(f"peak memory: {memory.peak(server.pid):.2f} GB")
