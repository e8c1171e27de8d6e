import pytest

from tests.serving import serving
from tests.spotting import spot
from tests.upstream.asking import KEY
from tests.upstream.scripted import Scripted

BOTH = [{"concept": "zork", "on": ["prompt", "answer"]}]
POLICIES = {
    "open": {},
    "guarded": {"guards": BOTH},
    "polite": {"guards": BOTH, "blocked_text": "Sorry.", "retries": 2},
    "watched": {"guards": [BOTH[0] | {"action": "report"}]},
    "lenient": {"guards": BOTH, "allow_unjudged": ["images", "logprobs", "tokens"]},
}


@pytest.fixture(scope="session")
def upstream():
    with Scripted() as server:
        yield server


@pytest.fixture(scope="session")
def client(upstream, tiny_reader, tmp_path_factory):
    """A server with no model of its own."""
    settings = {"reader": tiny_reader, "upstream_url": upstream.url, "upstream_key": KEY}
    with serving("none", tmp_path_factory.mktemp("data"), **settings) as client:
        spot(client, "zork")
        for name, policy in POLICIES.items():
            client.ok("PUT", f"/policies/{name}", policy | {"upstream_model": "theirs"})
        yield client
