"""Importing this needs no web or database library, so the engine's tests run on a bare GPU host."""

import os
import sys

import pytest
import torch

from trimtab.sentences.built_in import built_in

if not torch.cuda.is_available():  # Triton reads it on import, and then runs kernels with numpy
    os.environ["TRITON_INTERPRET"] = "1"

from tests.driving import open_engine
from tests.fakes import FAKE
from tests.programs import require
from tests.tiny import CATS, RAIN, Stock, reader_folder, save_model
from trimtab.engine.backends.cuda.device import Cuda

NAMES = ("Ann", "Bob", "Cleo", "Dmitri", "Eve", "Farid", "Gus", "Hana")


def _few_ordinary():
    return [f"So {number} said so" for number in range(8)]


# By name, because these modules need scikit-learn.
SHORT_JOBS = {
    "trimtab.steering.calibration": {"_TOKENS": {"induce": 4, "suppress": 4}, "_ORDINARY_TEXTS": 1},
    "trimtab.concepts.learning": {
        "_PASSAGES": 4,
        "_ORDINARY_WORDS": 8,
        "_ORDINARY_TEXTS": 2,
        "_TRIED_SENTENCES": 40,
    },
    "trimtab.detection.kinds.learned.lexicon": {
        "varied_sentences": lambda: [f"So {name} said {number}" for number, name in enumerate(NAMES)],
        "_FUNCTION_WORDS": "so the",
    },
    "trimtab.steering.own_text": {"_AT_ONCE": 4, "_ROUNDS": 1, "_TOKENS": 6, "_FEWEST": 2},
    "trimtab.concepts.pool": {"_PASSAGE_TOKENS": 24},
    "trimtab.detection.kinds.learned.kind": {"background_sentences": _few_ordinary},
    "trimtab.detection.kinds.learned.supplements": {
        "background_sentences": _few_ordinary,
        "hints_of_abuse": lambda: {"You fool.": True, "Good day.": False},
    },
    "trimtab.jobs.detector": {"SENTENCES_ABOUT_GROUPS": ["I am tall."]},
    "trimtab.concepts.starters": {
        "built_in": lambda name: built_in(name)[:50],
        "varied_sentences": lambda: built_in("neutral")[:8],
    },
}


# Beside real models, `--quick` leaves out other programs, other processes, and tests that start many servers.
SLOW_FIXTURES = {"postgres", "redis", "browser", "engine_client"}
SLOW_PATHS = (
    "api/middleware/test_sharing", "api/routes/test_concepts", "api/routes/test_uploads", "api/test_docs",
    "cli/", "engine/backends/", "engine/test_isolation", "parity/test_balance", "production/",
    "moderation/", "service/", "test_guides",
)  # fmt: skip


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_configure():
    Cuda.prepare_process()  # so that a GPU computes as it does in a server


def _is_slow(item):
    return (
        item.get_closest_marker("real")
        or item.nodeid.removeprefix("tests/").startswith(SLOW_PATHS)
        or SLOW_FIXTURES.intersection(item.fixturenames)
        or "postgresql" in item.name
    )


def pytest_collection_modifyitems(config, items):
    """The longest files first, so that parallel runs end together."""
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]
    items.sort(key=lambda item: (not item.get_closest_marker("real"), item.path.parent.name != "production"))


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TRIMTAB_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def short_jobs():
    """A tiny model's samples mean nothing, and writing them is most of what its jobs cost."""
    with pytest.MonkeyPatch.context() as patch:
        _shorten_jobs(patch)
        yield patch


@pytest.fixture(scope="module", autouse=True)
def _whole_jobs_on_real_models(request, short_jobs):
    if real := request.node.get_closest_marker("real"):
        short_jobs.undo()
    yield
    if real:
        _shorten_jobs(short_jobs)


def _shorten_jobs(patch):
    for module in SHORT_JOBS.keys() & sys.modules.keys():
        for name, value in SHORT_JOBS[module].items():
            patch.setattr(sys.modules[module], name, value)


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture(scope="session")
def tiny_reader():
    return reader_folder()


@pytest.fixture(scope="session", params=["gpt2", "llama"])
def folder(request, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="session")
def stock(folder):
    return Stock(folder)


@pytest.fixture(scope="session")
def engine(folder):
    with open_engine(folder) as engine:
        yield engine


def _with_two_concepts(model, folders, **settings):
    from tests.serving import serving

    with serving(model, folders.mktemp("data"), stored_experts=200, **settings) as client:
        client.learn("cats", CATS)
        client.learn("rain", RAIN)
        yield client


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """One server on the fakes, with `cats` and `rain` ready. Tests that change a concept make their own."""
    yield from _with_two_concepts(FAKE, tmp_path_factory)


@pytest.fixture(scope="session")
def engine_client(tiny_gpt2, tmp_path_factory):
    """The same on a real engine, for tests of what only an engine does."""
    yield from _with_two_concepts(tiny_gpt2, tmp_path_factory)


@pytest.fixture(scope="session")
def postgres():
    require("initdb", "postgres")
    from tests.backends import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    require("redis-server")
    from tests.backends import Redis

    with Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'trimtab.db'}"
    return request.getfixturevalue("postgres").new_database()
