"""Every store, behind a real server. Engines join in when `make test-engines` names them in TEST_ENGINES."""

import json
import os

import pytest

from tests.support.server import Server

ENGINES = json.loads(os.environ.get("TEST_ENGINES", "{}"))


@pytest.fixture(scope="session", params=list(ENGINES) or ["embedded"])
def store(request, provider, tmp_path_factory):
    """A server whose collections go to one store, and by default bring their own vectors."""
    config = {
        "rerank": {"chain": []},
        "defaults": {"embedder": "none", "store": request.param},
        "rerankers": {"witness": provider.settings(f"witness-{request.param}")},
        "embedders": {"mock": provider.settings("mock", "openai")},
    }
    if ENGINES:
        config["stores"] = {request.param: ENGINES[request.param]}
    with Server(tmp_path_factory.mktemp(request.param), config) as running:
        running.kind = request.param
        yield running
        for collection in running.call("ListCollections").collections:
            running.call("DeleteCollection", name=collection.name)
