"""Memory, threads and descriptors come back, and work stops with its caller."""

import resource
from functools import partial

import psutil
import pytest

from shortlist.v1 import index_pb2, retrieval_pb2
from shortlist.values import limits
from tests.support.server import Server, document, ids, refusal, wait_until

LARGEST_TEXT = "x".ljust(limits.TEXT_BYTES)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    config = {"rerank": {"chain": []}, "defaults": {"embedder": "none"}}
    with Server(tmp_path_factory.mktemp("resources"), config) as server:
        server.usage = psutil.Process(server.process.pid)
        yield server


def test_many_collections_need_few_threads_and_descriptors(running):
    resource.prlimit(running.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    small = [running.collection([document("a", f"word{n}")]) for n in range(100)]
    large = [running.collection([document("a", f"word{n} " + "x " * 60_000)]) for n in range(50)]
    for names in (small, large):
        for n, name in enumerate(names):
            assert ids(running.retrieve(name, f"word{n}")) == ["a"]
    wait_until(lambda: running.usage.num_threads() < 70, 10)


def test_refused_requests_and_replies_leave_nothing_in_memory(running):
    name = running.collection([document(str(n), LARGEST_TEXT) for n in range(5)])
    bad_batch = [*(document(str(n), LARGEST_TEXT) for n in range(3)), document("")]
    calls = [partial(running.upsert, name, bad_batch), partial(running.retrieve, name, "x", top_k=5)]
    before = running.usage.memory_info().rss
    for _ in range(24):
        assert [refusal(call)[0] for call in calls] == ["INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"]
    assert running.usage.memory_info().rss - before < 150 * limits.MIB


def test_the_largest_documents_can_be_listed_and_deleted_by_file(running, tmp_path):
    name, origin = running.collection(), str(tmp_path / "large.txt")
    running.upsert(name, [document(str(n), " " * limits.TEXT_BYTES, origin=origin) for n in range(30)])
    assert len(running.call("ListDocuments", collection=name).documents) == 1
    assert len(running.call("ListManifest", collection=name, ids=map(str, range(30))).entries) == 30
    assert "Deleted 30" in running.cli("documents", "delete", name, "--file", origin).stdout
    wait_until(lambda: (running.data_dir / "shortlist.db").stat().st_size < 50 * limits.MIB)


def test_costly_work_stops_when_its_caller_has_gone_and_holds_up_nobody(running):
    name = running.collection([document(str(n), "apple", {"n": list(range(20_000))}) for n in range(10)])
    running.upsert(name, [document("mine", "apple")], tenant="bystander")
    none_of = {"none_of": {"filters": [{"range": {"field": "n", "lt": {"int_value": -n}}} for n in range(999)]}}
    read = retrieval_pb2.RetrieveRequest(collection=name, query="apple", filter=none_of)
    words = " ".join(f"w{n}" for n in range(400_000))
    write = index_pb2.UpsertDocumentsRequest(collection=name, documents=[document(f"w{n}", words) for n in range(5)])
    # Each would take minutes.
    calls = [running.retrieval.Retrieve.future(read) for _ in range(8)] + [running.index.UpsertDocuments.future(write)]
    wait_until(lambda: not running.is_idle())
    for _ in range(10):
        assert ids(running.retrieve(name, "apple", tenant="bystander", timeout=2)) == ["mine"]
    assert all(call.cancel() for call in calls)
    wait_until(running.is_idle, 3)
    assert running.call("GetCollection", name=name).document_count == 10
