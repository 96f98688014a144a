"""Qdrant's driver: on the client's local mode, and on a mock for what only a server says."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from shortlist.stores.attached.store import AttachedStore
from shortlist.stores.engines.connection import EngineConnection
from shortlist.stores.engines.settings import AttachedSettings, EngineSettings
from shortlist.values.errors import DependencyError, Reason, SetupError
from shortlist.values.filters import AllOf


@contextmanager
def answering(status, body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_POST(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


async def failure_of(url, call):
    connection = EngineConnection("q", EngineSettings(kind="qdrant", url=url))
    with pytest.raises(DependencyError) as caught:
        await connection.write(lambda: call(connection.owned))
    await connection.client.close()
    assert caught.value.reason is Reason.REJECTED
    return str(caught.value)


async def test_a_change_of_settings_does_not_bring_back_a_deleted_collection(tmp_path):
    connection = EngineConnection("q", EngineSettings(kind="qdrant", url=tmp_path.as_uri()))
    owned = connection.owned
    assert await owned.swap_collection("c", None, "first")
    assert not await owned.swap_collection("c", None, "rival")
    assert await owned.swap_collection("c", "first", None)
    assert not await owned.swap_collection("c", "first", "changed")
    assert await owned.saved_collections() == {}
    await connection.client.close()


async def test_a_server_that_is_too_old_is_named():
    with answering(200, {"title": "qdrant", "version": "1.9.7"}) as url:
        assert "1.9.7, and collections need 1.18" in await failure_of(url, lambda owned: owned.create_index("c"))


async def test_strict_mode_s_refusal_names_the_index_that_it_needs():
    error = 'Bad request: Index required but not found for "org" of one of the following types: [keyword]'
    with answering(400, {"status": {"error": error}}) as url:
        assert "payload index on 'org'" in await failure_of(url, lambda owned: owned.count("c", AllOf(())))


async def test_it_cannot_hold_an_attached_collection_s_keywords(tmp_path):
    connection = EngineConnection("q", EngineSettings(kind="qdrant", url=tmp_path.as_uri()))
    settings = AttachedSettings(keyword={"store": "q", "index": "wiki", "text": "body"})
    with pytest.raises(SetupError, match="cannot be in Qdrant"):
        AttachedStore("wiki", settings, {"q": connection}, "")
    await connection.client.close()
