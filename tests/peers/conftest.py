import pytest

from benchmarks import write_gguf
from tests.peers.programs import PEERS, SMOLLM2, running
from tests.serving import serving
from trimtab.concepts.starters import GUARDED
from trimtab.settings import DEFAULT_CLASSIFIER, DEFAULT_READER


@pytest.fixture(scope="session")
def smollm2():
    """The model as a file for llama.cpp."""
    if not (file := PEERS / "smollm2.gguf").exists():
        PEERS.mkdir(exist_ok=True)
        write_gguf.write(SMOLLM2, file)
    return file


@pytest.fixture(scope="session")
def llama(smollm2):
    """The address of llama.cpp's server."""
    with running("llama-server", "--model", smollm2, "--ctx-size", "2048", health="/health") as url:
        yield f"{url}/v1"


@pytest.fixture(scope="session")
def client(llama, short_jobs, tmp_path_factory):
    """Trimtab in front of llama.cpp, whose policy `support` guards both sides against insults."""
    short_jobs.undo()  # or the starters would have only a few of their sentences
    settings = {
        "reader": DEFAULT_READER,
        "base_classifier": DEFAULT_CLASSIFIER,
        "starters": True,
        "upstream_url": llama,
    }
    with serving("none", tmp_path_factory.mktemp("data"), **settings) as client:
        for name in GUARDED:
            client.ok("GET", f"/concepts/{name}?wait=120")
        guards = [{"concept": "insult", "on": ["prompt", "answer"]}]
        client.ok("PUT", "/policies/support", {"guards": guards, "upstream_model": "smollm2"})
        yield client
