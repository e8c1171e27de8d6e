import pytest

from tests.serving import serving
from tests.spotting import spot
from tests.upstream.scripted import Scripted


@pytest.fixture(scope="session")
def upstream():
    with Scripted() as server:
        yield server


@pytest.fixture(scope="session")
def client(tiny_gpt2, tiny_reader, upstream, tmp_path_factory):
    """A server whose concepts `zork` and `quux` each flag their own name."""
    settings = {"reader": tiny_reader, "upstream_url": upstream.url, "stored_experts": 50, "max_rewinds": 1}
    with serving(tiny_gpt2, tmp_path_factory.mktemp("data"), **settings) as client:
        spot(client, "zork")
        spot(client, "quux")
        yield client
