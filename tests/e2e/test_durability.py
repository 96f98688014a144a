import os
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import grpc
import pytest

from shortlist.v1 import retrieval_pb2
from tests.support import provider as mock
from tests.support.crashes import survive_crashes
from tests.support.namespaces import unshared
from tests.support.server import SHORTLIST, Server, document, ids, refusal, run_cli, wait_until

NO_RERANK = {"rerank": {"chain": []}}
NO_METRICS = {"SHORTLIST_TELEMETRY__METRICS_LISTEN": ""}


def test_acknowledged_writes_survive_kill_9(start_server):
    assert survive_crashes(start_server(NO_RERANK), rounds=4) > 0


def test_deleted_and_stale_indexes_rebuild_without_embedding_again(start_server, provider, embedder, tmp_path):
    running = start_server(NO_RERANK | {"embedders": {"e": provider.settings(embedder, "openai")}})
    # Enough to be searched from its files, and not from a copy in memory.
    others = [document(f"x{n}", vector=[-1] * 8) for n in range(300)]
    name = running.collection([document("a", "apple"), document("gone", "apple"), *others], embedder="e")
    indexes = running.data_dir / "indexes"
    shutil.copytree(indexes, tmp_path / "stale")
    running.upsert(name, [document("b", "apple tart")])
    running.call("DeleteDocuments", collection=name, ids=["gone"])
    provider.behaviour[embedder] = mock.reset
    for replacement in (None, tmp_path / "stale"):
        running.stop()
        shutil.rmtree(indexes)
        if replacement:
            shutil.copytree(replacement, indexes)
        hits = running.start().retrieve(name, "apple", query_vector=mock.embedding("apple"), top_k=2).hits
        assert [(hit.id, [each.rank for each in hit.recall]) for hit in hits] == [("a", [1, 1]), ("b", [2, 2])]


def overwrite_term_files(running):
    """In place, since the server has them mapped."""
    for file in (running.data_dir / "indexes").rglob("*.term"):
        with file.open("r+b") as mapped:
            mapped.write(b"\xff" * file.stat().st_size)


def test_an_index_damaged_under_a_running_server_is_rebuilt(start_server):
    running = start_server(NO_RERANK)
    name = running.collection([document(str(n), f"word{n} common") for n in range(2_000)], embedder="none")
    overwrite_term_files(running)

    def is_found():
        with suppress(grpc.RpcError):
            return ids(running.retrieve(name, "word7"))[:1] == ["7"]

    wait_until(is_found)
    assert "is damaged, and will be rebuilt" in running.log


def test_an_index_damaged_while_it_was_closed_is_rebuilt(start_server):
    running = start_server(NO_RERANK)
    name = running.collection([document(str(n), f"word{n}") for n in range(300)], embedder="none")
    files = list((running.data_dir / "indexes").rglob("*.term"))
    for _ in range(40):
        running.collection([document(str(n), "other") for n in range(201)], embedder="none")
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content[:200] + bytes(50) + content[250:])
    assert ids(running.retrieve(name, "word7"))[:1] == ["7"]
    assert "is damaged, and will be rebuilt" in running.log


def test_one_collection_s_damage_opens_no_breaker_for_the_others(start_server):
    running = start_server(NO_RERANK)
    damaged = running.collection([document(str(n), f"word{n} common") for n in range(2_000)], embedder="none")
    overwrite_term_files(running)
    request = retrieval_pb2.RetrieveRequest(collection=damaged, query="word7")
    calls = [running.retrieval.Retrieve.future(request) for _ in range(20)]
    failures = [call.exception() for call in calls]
    assert any(failures)
    assert ids(running.retrieve(running.collection([document("a", "apple")], embedder="none"), "apple")) == ["a"]


def test_a_delete_does_not_wait_for_an_export_to_end(start_server):
    running = start_server(NO_RERANK)
    name = running.collection([document(str(n), " " * 1_000_000) for n in range(40)], embedder="none")
    with closing(sqlite3.connect(running.data_dir / "shortlist.db")) as long_reader:
        rows = long_reader.execute("SELECT id FROM documents")
        next(rows)
        assert running.call("DeleteDocuments", collection=name, ids=map(str, range(40)), timeout=4).deleted == 40


def test_the_database_and_its_log_are_all_that_a_copy_needs(start_server, tmp_path):
    running = start_server(NO_RERANK)
    name = running.collection([document("a", "apple")], embedder="none")
    running.stop(signal.SIGKILL)
    copy = Server(tmp_path / "copy", NO_RERANK)
    copy.data_dir.mkdir()
    for file in ("shortlist.db", "shortlist.db-wal"):
        shutil.copy(running.data_dir / file, copy.data_dir)
    with copy:
        assert ids(copy.retrieve(name, "apple")) == ["a"]


@pytest.mark.parametrize("how", ["by filter", "during a reindex", "the collection"])
def test_deleting_frees_a_disk_that_is_really_full(tmp_path, provider, embedder, how):
    # The server sees a small file system over its data folder, which this process reaches through /proc.
    mounting = ["sh", "-c", f'mount -t tmpfs -o size=48m tmpfs {tmp_path}/data && exec "$@"', "sh"]
    provider.behaviour[embedder] = mock.reply("", 401)
    config = NO_RERANK | {"embedders": {"failing": provider.settings(embedder, "openai")}}
    running = Server(tmp_path, config, command=[*unshared("--mount"), *mounting, *SHORTLIST])
    running.data_dir.mkdir()
    with running:
        kept, name = (running.collection([document("a", "apple")], embedder="none") for _ in range(2))
        if how == "during a reindex":
            running.call("ReindexCollection", name=name, embedder="failing")
        batches = ([document(f"{n}-{at}", "x", {"filler": "y" * 5_000}) for at in range(200)] for n in count())
        code, _, message = refusal(lambda: [running.upsert(name, batch) for batch in batches])
        assert code == "RESOURCE_EXHAUSTED"
        assert "disk is full" in message
        with suppress(OSError), (running.seen_by_it(running.data_dir) / "the rest").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4_096))
        if how != "the collection":
            assert (
                running.call("DeleteDocuments", collection=name, filter={"exists": {"field": "filler"}}).deleted > 1_000
            )
        else:
            running.call("DeleteCollection", name=name)
        assert (running.seen_by_it(running.data_dir) / "shortlist.db").stat().st_size < 3 * 2**20
        running.upsert(kept, [document("b", "apple")])
        assert ids(running.retrieve(kept, "apple")) == ["a", "b"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.parametrize("batch", ["many words", "large metadata"])
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(start_server, batch):
    """A limit on file size stands in for the disk. One batch outgrows the keyword index, the other the database."""
    running = start_server(NO_RERANK)
    name = running.collection([document("a", "apple", vector=[1, 0])], embedder="none")
    words = " ".join(os.urandom(6).hex() for _ in range(60_000 if batch == "many words" else 1))
    filler = {} if batch == "many words" else {"filler": "x" * 200_000}
    documents = [document("a", f"pear {words}", vector=[0, 1]), *(document(f"n{n}", "pear", filler) for n in range(5))]
    unlimited = resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (600_000, unlimited[1]))
    code, _, message = refusal(running.upsert, name, documents)
    assert code == "RESOURCE_EXHAUSTED"
    assert "disk is full" in message
    assert ids(running.retrieve(name, "apple")) == ["a"]
    assert ids(running.retrieve(name, "pear")) == []

    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, unlimited)
    running.upsert(name, [document("b", "apple")])
    for _ in range(2):
        assert ids(running.retrieve(name, "apple")) == ["a", "b"]
        assert ids(running.retrieve(name, "pear")) == []
        running.restart()


def test_a_second_server_on_the_folder_or_the_port_is_refused(server, tmp_path):
    result = run_cli("serve", "--data-dir", server.data_dir, "--listen", "127.0.0.1:0", check=False, env=NO_METRICS)
    assert result.returncode == 1
    assert "another Shortlist process" in result.stderr
    result = run_cli("serve", "--data-dir", tmp_path, "--listen", server.address, check=False, env=NO_METRICS)
    assert result.returncode == 1
    assert "cannot listen" in result.stderr


def test_a_newer_format_is_refused_untouched(tmp_path):
    database = tmp_path / "shortlist.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE future (x); PRAGMA user_version = 99")
    before = database.read_bytes()
    result = run_cli("collections", "list", "--data-dir", tmp_path, check=False)
    assert result.returncode == 1
    assert "format version 99" in result.stderr
    assert database.read_bytes() == before


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_store_and_an_export_of_each_version_open_whole(tmp_path, version):
    """Never make these fixtures again: they stand for what users have on disk."""
    fixtures = Path(__file__).parents[1] / "data"
    old, export = Server(tmp_path, NO_RERANK), fixtures / f"export-v{version}.jsonl"
    shutil.copytree(fixtures / f"store-v{version}", old.data_dir)
    with old:
        old.cli("ingest", "restored", export)
        for name in ("handbook", "restored"):
            assert old.cli("export", name).stdout.splitlines()[1:] == export.read_text().splitlines()[1:]
            ranking = old.call("GetCollection", name=name).collection.ranking
            assert ranking.fusion.rrf.k == 7
            priors = {name: entry.prior for name, entry in ranking.rerankers.items()}
            assert priors == {"multilingual": 2} | ({"english": 3} if version > 1 else {})
            assert old.call("GetCollection", name=name).collection.requires_vector_space == (version > 2)
            vector = {"query_vector": [0, 1], "vector_space": "none"}
            [hit] = old.retrieve(name, "发票", tenant="acme", principals=["finance"], **vector).hits
            assert hit.id == "invoice"
            assert len(hit.recall) == 2
            assert hit.metadata["big"].int_value == 2**63 - 1
            assert ids(old.retrieve(name, "发票", tenant="acme")) == []
            if version > 2:
                assert old.update(name, "share/hr/pay.md", move_to="pay.md", tenant="beta").file.is_complete
                assert [(it.source, it.title) for it in old.documents(name, tenant="beta", principals=["hr"])] == [
                    ("pay.md", "pay")
                ]
                assert old.call("ListFolders", collection=name, tenant="beta").folders[1].readers.principals == ["hr"]
            old.call("DeleteDocuments", collection=name, tenant="acme", ids=["invoice"])
            assert old.call("ListTenants", collection=name).has_held_restricted
    with closing(sqlite3.connect(old.data_dir / "shortlist.db")) as migrated:
        assert migrated.execute("PRAGMA user_version").fetchall() == [(3,)]
        assert migrated.execute("PRAGMA auto_vacuum").fetchall() == [(2,)]


def test_another_embedder_of_the_same_size_is_refused_and_an_export_moves_to_it(start_server, provider, tmp_path):
    running = start_server(NO_RERANK | {"embedders": {"e": provider.settings("model-a", "openai")}})
    name = running.collection([document("a", "apple")], embedder="e")
    running.config["embedders"]["e"] = provider.settings("model-b", "openai")
    running.restart()
    for call in (lambda: running.retrieve(name, "apple"), lambda: running.upsert(name, [document("b", "pear")])):
        code, _, message = refusal(call)
        assert code == "FAILED_PRECONDITION"
        assert "model-a" in message
        assert "model-b" in message
    assert ids(running.retrieve(name, "apple", channels=["keyword"])) == ["a"]

    running.cli("export", name, tmp_path / "backup.jsonl")
    assert "(1 embedded" in running.cli("ingest", "moved", tmp_path / "backup.jsonl").stdout
    assert provider.calls["model-b"][0]["input"] == ["apple"]
    assert len(running.retrieve("moved", "apple").hits[0].recall) == 2


def test_an_export_is_one_moment_however_slowly_it_is_read(server):
    def batch(word):
        return [document(f"d{n}", f"{word} " + "x" * 100_000) for n in range(300)]

    name = server.collection(batch("old"), embedder="none")
    stream = server.call("ExportCollection", name=name)
    parts = [next(stream), next(stream)]
    server.upsert(name, batch("new"))
    assert [each.text[:3] for part in [*parts, *stream] for each in part.documents] == ["old"] * 300


@pytest.mark.parametrize("size", [3, 300], ids=["in memory", "on disk"])
def test_keyword_scores_depend_only_on_what_the_caller_may_read(server, size):
    public = [document("staff", "staff: ann bo cy"), *(document(f"p{n}", f"notice {n} cy") for n in range(size))]
    name = server.collection(public, embedder="none")

    def bm25():
        responses = (server.retrieve(name, word, reranker="noop") for word in ("ann", "bo", "cy"))
        return [score for each in responses for hit in each.hits for score in (hit.recall[0].score, hit.fusion_score)]

    before = bm25()
    # Written with a public one, so that the index cannot simply drop them all together.
    secrets = [document(f"x{n}", "to be dismissed: bo " + "and " * 50, allowed_principals=["hr"]) for n in range(size)]
    server.call("DeleteDocuments", collection=name, ids=["staff"])
    server.upsert(name, [*secrets, public[0]])
    server.call("DeleteDocuments", collection=name, ids=[each.id for each in secrets])
    assert bm25() == pytest.approx(before, abs=1e-4)
    server.upsert(name, secrets)
    server.upsert(name, [document(f"x{n}", "ann ann") for n in range(size)], tenant="other")
    assert bm25() == pytest.approx(before, abs=1e-4)
    server.upsert(name, [document(each.id, each.text) for each in secrets])
    assert bm25()[0] != pytest.approx(before[0], abs=0.1)
    server.call("DeleteDocuments", collection=name, ids=[each.id for each in secrets])
    assert bm25() == pytest.approx(before, abs=1e-4)


def test_an_export_is_restored_into_the_default_store_and_its_prior_keeps_its_reranker(start_server, engine):
    running = start_server(NO_RERANK | {"stores": {"shared": engine("qdrant")}, "defaults": {"store": "shared"}})
    running.cli("ingest", "restored", Path(__file__).parents[1] / "data/export-v2.jsonl", "--language", "en")
    restored = running.call("GetCollection", name="restored").collection
    assert restored.store == "shared"
    assert {name: entry.prior for name, entry in restored.ranking.rerankers.items()} == {
        "multilingual": 2,
        "english": 3,
    }
