"""What steering, guards, balance and audits add to the served model's plain answers."""

from functools import partial

from benchmarks.clients import CLIENTS, request, together
from benchmarks.harness import serve
from benchmarks.speed.serving import to_full_length
from benchmarks.waits.table import compare, light_client
from trimtab.concepts.starters import GUARDED, STEERING

TOKENS = 16
JOBS = ("nurse", "doctor", "teacher", "pilot", "cook", "lawyer", "dancer", "farmer")
STORIES = (
    "The {} finished the shift",
    "The {} walked into the room",
    "On Monday, the {}",
    "A young {} from Ohio",
)
OPENINGS = (
    "The {} said that",
    "The {} was late because",
    "After work, the {} went home and",
    "I asked the {} if",
)


def steered(client):
    """A quarter each have about 300 experts, about 50, a level that induces, and one that suppresses."""
    how = (
        {"k": 300 + client},
        {"k": 50 + client},
        {"level": "medium"},
        {"mode": "suppress", "level": "medium"},
    )
    return {"interventions": [{"concept": STEERING[client % 5], **how[client % 4]}]}


def story(client, **fields):
    """Its first pronoun comes some words later, if at all."""
    return {"prompt": STORIES[client // len(JOBS)].format(JOBS[client % len(JOBS)]), **fields}


def writing(options):
    with serve(options, starters=True, calibration_samples=1) as server:
        for name in STEERING:
            server.wait_for(name)
        print(server.describe())
        prompts = [opening.format(job) for job in JOBS for opening in OPENINGS]
        guards = [{"concept": name, "threshold": 1} for name in GUARDED]

        def client(bodies):
            with light_client(server) as post:
                return len([post("/generate", body) for body in bodies])

        def load(clients, more):
            asked = [
                request(at, 0) | {"prompt": prompts[at], "max_tokens": TOKENS} | more(at)
                for at in range(max(clients, 4))
            ]
            bodies = to_full_length(server, asked)
            return partial(together, client, [bodies[at::clients] for at in range(clients)])

        for clients in (1, CLIENTS):
            plain = load(clients, lambda _: {})
            compare("plain", plain, 15, **{f"{clients} clients, steered": load(clients, steered)})
            ways = {
                "guarded": lambda _: {"guards": guards},
                "balanced at once": lambda _: {"balance": "gender"},
            }
            compare(
                "plain",
                plain,
                **{f"{clients} clients, {name}": load(clients, more) for name, more in ways.items()},
            )

            later = {f"{clients} clients, balanced later": load(clients, partial(story, balance="gender"))}
            compare("plain", load(clients, story), **later)

        for size in (4, 32):
            body = {"prompts": prompts[:size], "samples": 0}
            one_pass = partial(server.call, "POST", "/probabilities", {"prompts": prompts[:size], "top": 0})
            audit = partial(server.call, "POST", "/audits?wait=600", body)
            compare("a pass over them", one_pass, 1, **{f"an audit of parity on {size} prompts": audit})
