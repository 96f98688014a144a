import socket
from contextlib import ExitStack
from functools import cache
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from tests.support.engines import ENGINES
from tests.support.http import WITH_HTTP
from tests.support.provider import HEALTHY, Provider
from tests.support.server import Server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_SPARE_NAMES = 150


def pytest_addoption(parser):
    parser.addoption("--engines", action="store_true", help="run the store contract on the engines that need a server")


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        kinds = sorted(ENGINES.keys() - {"qdrant"}) if metafunc.config.getoption("engines") else ["embedded", "qdrant"]
        if metafunc.module.__name__.endswith("test_isolation") and "embedded" in kinds:
            kinds.append("embedded-by-http")
        metafunc.parametrize("store", kinds, indirect=True, scope="session")


@pytest.fixture(scope="session")
def engine():
    """Gives the settings of a running engine of the named kind, starting it on first use."""
    with ExitStack() as stack:
        shared = cache(lambda kind: stack.enter_context(ENGINES[kind]()))
        # Qdrant's local mode lets only one process into a folder.
        yield lambda kind: (shared.__wrapped__ if kind == "qdrant" else shared)(kind)


@pytest.fixture(scope="session")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="session")
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}/v1/rerank"


@pytest.fixture(scope="session")
def server(provider, tmp_path_factory):
    """One server for most tests. Its defaults are stand-in providers; the built-in models are there by name."""
    breaker = {"failures": 3, "reset_after_s": 0.5}
    rerankers = {kind: provider.settings(kind, kind) for kind in HEALTHY if kind != "openai"}
    rerankers |= {f"r{n}": provider.settings(f"r{n}", timeout_ms=1500, breaker=breaker) for n in range(_SPARE_NAMES)}
    rerankers |= {scale: provider.settings(scale, scale=scale) for scale in ("logit", "raw")}
    rerankers["narrow"] = provider.settings("narrow", max_tokens=512)
    rerankers["listwise"] = provider.settings("listwise", independent=False, max_batch=4)
    rerankers["ten-at-once"] = provider.settings("ten-at-once", independent=False, max_batch=10)
    embedders = {f"e{n}": provider.settings(f"e{n}", "openai", breaker=breaker) for n in range(_SPARE_NAMES)}
    config = {
        "server": WITH_HTTP,
        "rerank": {"chain": ["cohere"]},
        "defaults": {"embedder": "mock"},
        "rerankers": rerankers,
        "embedders": embedders | {"mock": provider.settings("mock", "openai")},
    }
    with Server(tmp_path_factory.mktemp("server"), config) as running:
        yield running


@pytest.fixture(scope="session")
def _unused_numbers():
    return count()


@pytest.fixture
def reranker(_unused_numbers):
    """The name of a `cohere` reranker of the shared server that no other test has touched."""
    return f"r{next(_unused_numbers)}"


@pytest.fixture
def embedder(_unused_numbers):
    return f"e{next(_unused_numbers)}"


@pytest.fixture
def start_server(tmp_path):
    started = []

    def start(config=None, env=None, **options):
        started.append(Server(tmp_path / f"server{len(started)}", config, env, **options).start())
        return started[-1]

    yield start
    for each in started:
        each.stop()
