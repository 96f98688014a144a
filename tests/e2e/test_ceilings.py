"""Memory, connections and the time to stop all have a ceiling, whatever callers do."""

import asyncio
import socket
import threading
import time
from collections import Counter
from urllib.parse import urlsplit

import grpc
import httpx
import psutil
import pytest

from shortlist.values import limits
from tests.load.floods import Grpc, SilentConnections, UnreadReplies, peak_mib
from tests.support.http import WITH_HTTP
from tests.support.server import SHORTLIST, Api, Server, document, ids, refusal, wait_until

KEY = "a-key-for-both-tenants"
CEILING_MIB = 512
CONFIG = {"rerank": {"chain": []}, "defaults": {"embedder": "none"}}
TEXTS = [{"text": " " * limits.MIB}] * 15
LARGE_REPLY = {"collection": "large", "ids": ["0", "1", "2"]}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    config = CONFIG | {
        "server": WITH_HTTP | {"http_read_timeout_s": 1},
        "keys": {"k": {"key_env": "KEY", "access": "admin", "tenants": ["*"]}},
    }
    with Server(tmp_path_factory.mktemp("s"), config, {"KEY": KEY}, ["prlimit", "--nofile=256", *SHORTLIST]) as server:
        server.metadata = [("authorization", f"Bearer {KEY}")]
        server.collection([document(str(n), " " * limits.TEXT_BYTES) for n in range(3)], name="large")
        server.collection([document("a", "apple")], "bystander", "tiny")
        yield server


@pytest.mark.parametrize(
    ("load", "outcome"),
    [
        (lambda: Grpc("Rerank", {"query": "q", "documents": TEXTS}, KEY, 50), "RESOURCE_EXHAUSTED"),
        (lambda: Grpc("Rerank", {"query": "q", "documents": TEXTS}, "wrong", 50), "UNAUTHENTICATED"),
        (lambda: Grpc("Rerank", {"query": "q", "documents": [{}] * 10**6}, KEY, 50), "RESOURCE_EXHAUSTED"),
        (lambda: Grpc("GetDocuments", LARGE_REPLY, KEY, 50), "RESOURCE_EXHAUSTED"),
        (lambda: UnreadReplies("GetDocuments", LARGE_REPLY, KEY, 60), "429"),
        (lambda: SilentConnections(300), "closed"),
    ],
    ids=["large requests", "a wrong key", "many tiny parts", "large replies", "unread replies", "silent connections"],
)
async def test_a_flood_stays_within_the_ceiling_and_another_tenant_is_served(running, load, outcome):
    process, outcomes = psutil.Process(running.process.pid), Counter()
    peak_mib(process)
    resting = process.memory_info().rss >> 20
    flood = asyncio.create_task(load().run(running.address, running.url, outcomes))
    async with asyncio.timeout(30):
        while outcomes[outcome] < 20:
            await asyncio.sleep(0.5)
            assert ids(await asyncio.to_thread(running.retrieve, "tiny", "apple", tenant="bystander")) == ["a"]
            assert (await asyncio.to_thread(httpx.get, f"{running.url}/health", trust_env=False)).is_success
    flood.cancel()
    await asyncio.wait([flood])
    assert peak_mib(process) - resting <= CEILING_MIB


def connect(server):
    url = urlsplit(server.url)
    return socket.create_connection((url.hostname, url.port), timeout=10)


def test_a_caller_who_does_not_take_its_reply_is_cut_off(running):
    wait_until(running.is_idle)
    with connect(running) as connection:
        connection.sendall(UnreadReplies("GetDocuments", LARGE_REPLY, KEY, 1).request)
        assert connection.recv(12) == b"HTTP/1.1 200"
        time.sleep(1.5)
        assert sum(map(len, iter(lambda: connection.recv(limits.MIB), b""))) < 3 * limits.TEXT_BYTES


def test_the_limit_on_messages_can_be_raised(running, start_server):
    texts = [" " * limits.MIB] * 63
    assert refusal(running.rerank, "q", texts)[0] == "RESOURCE_EXHAUSTED"
    raised = start_server(CONFIG | {"server": {"max_message_mib": 64}})
    assert [len(raised.rerank("q", each).results) for each in (texts, texts, ["small"])] == [63, 63, 1]


def test_stalled_uploads_do_not_keep_a_new_connection_s_first_call_waiting(start_server):
    server, never = start_server(CONFIG), threading.Event()
    rerank = server.channel.stream_unary("/shortlist.v1.RetrievalService/Rerank")
    stalled = [rerank.future(iter(never.wait, True)) for _ in range(40)]
    wait_until(server.is_idle)
    with grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        assert ids(Api(channel).rerank("q", ["a"], timeout=3)) == ["0"]
    for call in stalled:
        call.cancel()
    never.set()


def test_a_stalled_upload_holds_up_a_shutdown_for_the_period_of_grace_only(start_server):
    server = start_server(CONFIG | {"server": WITH_HTTP | {"shutdown_grace_s": 2}})
    with connect(server) as connection:
        headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 99\r\nExpect: 100-continue"
        connection.sendall(f"POST /v1/rerank HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert b"Continue" in connection.recv(100)
        started = time.monotonic()
        assert server.stop() == 0
    assert 2 <= time.monotonic() - started < 4
