import pytest

from tests.serving import serving
from tests.tiny import CATS, RAIN


@pytest.fixture(scope="session")
def client(tiny_gpt2, tmp_path_factory):
    """One server for all tests, with `cats` and `rain` ready. Tests that change a concept make their own."""
    with serving(tiny_gpt2, tmp_path_factory.mktemp("data"), stored_experts=200) as client:
        client.learn("cats", CATS)
        client.learn("rain", RAIN)
        yield client
