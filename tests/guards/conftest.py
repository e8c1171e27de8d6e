import pytest

from tests.fakes import FAKE
from tests.serving import serving
from tests.spotting import spot
from tests.upstream.scripted import Scripted

EXACT = {
    "private": {"entities": ["card", "email", "phone", "iban", "ip", "secret"]},
    "rivals": {"terms": ["Northwind Bank", "Contoso", "St. Elmo Trust", "ass"]},
    "order": {"pattern": r"ORD-[0-9]{4}|(?s:<<.*?>>)"},
    "money": {"terms": ["balance", "card"]},
}


@pytest.fixture(scope="session")
def upstream():
    with Scripted() as server:
        yield server


@pytest.fixture(scope="session")
def client(upstream, tmp_path_factory):
    """A server with a model of its own and an upstream, the exact concepts above, and a learned `zork`."""
    with serving(FAKE, tmp_path_factory.mktemp("data"), upstream_url=upstream.url) as client:
        spot(client, "zork")
        for name, kind in EXACT.items():
            client.ok("POST", "/concepts?wait=60", {"name": name} | kind)
        yield client


@pytest.fixture
def policy(client, request):
    """Stores a policy under a name of the test's own, which it returns. By default the upstream answers."""

    def put(*guards, **fields):
        name = f"p{abs(hash(request.node.nodeid))}"
        body = {"guards": guards, "upstream_model": "theirs", "keep_decisions": {"days": 1}}
        client.ok("PUT", f"/policies/{name}", body | fields)
        return name

    return put
