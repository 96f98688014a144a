"""Every store, behind a real server. The embedded one and Qdrant by default, and the others with --engines."""

import pytest

from tests.support.server import Server


@pytest.fixture(scope="session")
def store(request, provider, engine, tmp_path_factory):
    """A server whose collections go to one store, and by default bring their own vectors."""
    config = {
        "rerank": {"chain": []},
        "defaults": {"embedder": "none", "store": request.param},
        "rerankers": {"witness": provider.settings(f"witness-{request.param}")},
        "embedders": {"mock": provider.settings("mock", "openai")},
    }
    if request.param != "embedded":
        config["stores"] = {request.param: engine(request.param)}
    with Server(tmp_path_factory.mktemp(request.param), config) as running:
        running.kind = request.param
        yield running
        for collection in running.call("ListCollections").collections:
            running.call("DeleteCollection", name=collection.name)
