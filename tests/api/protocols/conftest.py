import pytest

from tests.fakes import FAKE
from tests.serving import serving
from tests.spotting import spot
from tests.upstream.scripted import Scripted


@pytest.fixture(scope="session")
def upstream():
    with Scripted() as server:
        yield server


@pytest.fixture(scope="session")
def keyed(upstream, tmp_path_factory):
    """A server with keys, whose policy `moderation` guards two words. `pinned` is a key that has only one."""
    with serving(FAKE, tmp_path_factory.mktemp("data"), upstream_url=upstream.url) as client:
        for word in ("zork", "qu-x"):
            spot(client, word)
        guards = [{"concept": "zork", "on": ["prompt", "answer"]}, {"concept": "qu-x", "on": ["answer"]}]
        client.ok("PUT", "/policies/moderation", {"guards": guards})
        client.ok("PUT", "/policies/own", {"guards": guards[:1], "blocked_text": "Sorry."})
        client.ok("PUT", "/policies/relayed", {"guards": guards, "upstream_model": "theirs"})
        client.ok("PUT", "/policies/usual", {"guards": ["zork"]})
        client.pinned, client.key = (
            client.keys.create("pinned", "use", "own"),
            client.keys.create("any", "use"),
        )
        client.use_key(client.key)
        yield client
