"""Every store, behind a real server. The embedded one and Qdrant by default, and the others with --engines."""

import pytest

from tests.support.http import WITH_HTTP, HttpChannel
from tests.support.server import Api, Server


@pytest.fixture(scope="session")
def store(request, provider, engine, tmp_path_factory):
    """A server whose collections go to one store, and by default bring their own vectors."""
    kind, _, front = request.param.partition("-by-")
    config = {
        "server": WITH_HTTP,
        "rerank": {"chain": []},
        "defaults": {"embedder": "none", "store": kind},
        "rerankers": {"witness": provider.settings(f"witness-{kind}")},
        "embedders": {"mock": provider.settings("mock", "openai")},
    }
    if kind != "embedded":
        config["stores"] = {kind: engine(kind)}
    with Server(tmp_path_factory.mktemp(kind), config) as running:
        running.kind = kind
        if front:
            Api.__init__(running, HttpChannel(running))
        yield running
        for collection in running.call("ListCollections").collections:
            running.call("DeleteCollection", name=collection.name)
