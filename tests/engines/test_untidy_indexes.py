"""Attached indexes as they are really found: lagging, chunked, oddly typed, and swapped while in use."""

import random
import time

import numpy as np
import pytest

from tests.support.foreign_indexes import fill, rest, row, sql
from tests.support.relay import Relay
from tests.support.server import check, ids, refusal, wait_until
from tests.support.vectors import unit_rows

ACME = {"tenant": "Acme"}
PAIRS = [("opensearch", "postgres"), ("postgres", "qdrant"), ("elasticsearch", "opensearch")]
EAST = [1.0] + [0.0] * 7


@pytest.fixture
def index(engine):
    def make(kind, rows, **options):
        settings = engine(kind)
        # Qdrant has no schema, so a field exists only if some record has it.
        stranger = [row(999, "theirs", org="Other", readers=["them"])] if kind == "qdrant" else []
        return settings, fill(settings, rows + stranger, **options)

    return make


@pytest.mark.parametrize(("keyword", "dense"), PAIRS)
def test_a_lagging_vector_index_decides_nothing(start_server, attached, index, keyword, dense):
    now = [row(1, "apple pie", readers=["hr"]), row(2, "plum jam", "New title", year=2027)]
    before = [row(1, "apple pie"), row(2, "plum jam", "Old title"), row(3, "deleted since")]
    running = start_server(attached(index(keyword, now), index(dense, before)))
    for channels in ([], ["dense"]):
        [hit] = running.retrieve("wiki", "apple pie", channels=channels, **ACME).hits
        assert hit.title == "New title"
        assert hit.metadata["year"].int_value == 2027


def test_the_other_copy_serves_only_if_allowed_and_only_in_an_outage_and_says_so(start_server, attached, index):
    settings, name = index("opensearch", [row(1, "apple pie", readers=["hr"])])
    with Relay(settings["url"]) as relay:
        config = attached((settings | {"url": relay.url}, name), index("postgres", [row(1, "apple pie")]))
        running = start_server(config)
        wait_until(lambda: not running.retrieve("wiki", "apple", **ACME).degradations)
        relay.mode = "down"
        for _ in range(5):
            assert refusal(running.retrieve, "wiki", "apple", channels=["dense"], **ACME)[0] == "UNAVAILABLE"
        relay.mode = "up"
        config["attached"]["wiki"]["allow_stale_permissions"] = True
        running.restart()
        wait_until(lambda: not running.retrieve("wiki", "apple", **ACME).degradations)
        relay.mode = "hung"
        # However fair the wait, only the engine's own timeout shows that it is down.
        for seconds in (0.15, 0.9):
            assert refusal(running.retrieve, "wiki", "apple", timeout=seconds, **ACME)[0] == "DEADLINE_EXCEEDED"
        relay.mode = "down"
        for _ in range(5):
            assert refusal(running.call, "GetDocuments", collection="wiki", ids=["1"], **ACME)[0] == "UNAVAILABLE"
        response = running.retrieve("wiki", "apple", channels=["dense"], **ACME)
        assert ids(response) == ["1"]
        assert [degradation.stage for degradation in response.degradations] == ["read"]
        relay.mode = "up"
        wait_until(lambda: not running.retrieve("wiki", "apple", channels=["dense"], **ACME).hits, 3)
        running.stop()


def test_a_slow_keyword_search_is_no_outage(start_server, attached, index):
    settings, name = index("postgres", [row(1, "apple pie", readers=["hr"])])
    filler = "SELECT n, '', repeat('apple pie with cream ', 20), 'Acme' FROM generate_series(2, 30000) n"
    sql(settings, f"INSERT INTO {name} {filler}")
    running = start_server(attached((settings, name), index("opensearch", [row(1, "apple pie")])))
    running.retrieve("wiki", "apple", channels=["dense"], **ACME)
    for _ in range(4):
        response = running.retrieve("wiki", "apple", timeout=0.7, **ACME)
        assert response.degradations[0].dependency == "keyword"
        assert not response.hits


def test_queries_do_not_use_up_connections(start_server, attached, index, engine):
    rows = [row(1, "apple pie"), row(2, "plum jam")]
    running = start_server(attached(index("opensearch", rows), index("postgres", rows)))

    def sessions():
        return {
            pid for (pid,) in sql(engine("postgres"), "SELECT pid FROM pg_stat_activity WHERE application_name > ''")
        }

    running.retrieve("wiki", "apple", **ACME)
    first = sessions()
    for _ in range(20):
        running.retrieve("wiki", "apple", **ACME)
    assert sessions() == first


@pytest.mark.parametrize(("keyword", "dense"), PAIRS)
def test_the_largest_and_negative_ids_are_returned(start_server, attached, index, keyword, dense):
    refs = [2**63 - 1, 2**63 - 2, -5]
    rows = [row(ref, "apple") for ref in refs]
    running = start_server(attached(index(keyword, rows), index(dense, rows)))
    assert set(ids(running.retrieve("wiki", "apple", channels=["dense"], **ACME))) == set(map(str, refs))
    found = running.call("GetDocuments", collection="wiki", ids=[str(2**63 - 1), "9" * 30], **ACME).documents
    assert [document.id for document in found] == [str(2**63 - 1)]


@pytest.mark.parametrize(("keyword", "dense"), PAIRS)
def test_of_records_that_share_an_id_the_one_that_matched_is_returned(start_server, attached, index, keyword, dense):
    rows = [row(page, f"apple apple chunk{page}x{chunk}") for page in (1, 2) for chunk in range(40)]
    rows += [row(3, "apple among a great many other words"), row(1, "quince", embedding=EAST)]
    running = start_server(attached(index(keyword, rows), index(dense, rows)))
    assert sorted(ids(running.retrieve("wiki", "apple", channels=["keyword"], **ACME))) == ["1", "2", "3"]
    assert running.retrieve("wiki", "chunk2x33", channels=["keyword"], **ACME).hits[0].text == "apple apple chunk2x33"
    assert running.retrieve("wiki", "q", query_vector=EAST, channels=["dense"], **ACME).hits[0].text == "quince"


def test_one_id_s_many_records_hide_no_other(start_server, attached, index):
    source = index(
        "postgres", [*(row(1, "apple") for _ in range(2_000)), row(2, "plum"), row(1, "quince", embedding=EAST)]
    )
    config = attached(source, source)
    del config["attached"]["wiki"]["dense"]["text"]
    running = start_server(config)
    assert len(running.call("GetDocuments", collection="wiki", ids=["1", "2"], **ACME).documents) == 2
    assert running.retrieve("wiki", "q", query_vector=EAST, channels=["dense"], **ACME).hits[0].text == "quince"


def test_a_collection_has_only_the_channels_that_are_attached(start_server, attached, index):
    settings, name = index("postgres", [row(1, "apple")])
    with Relay(settings["url"]) as relay:
        running = start_server(attached(dense=(settings | {"url": relay.url}, name)))
        assert running.call("GetCollection", name="wiki").collection.channels == ["dense"]
        assert refusal(running.retrieve, "wiki", "apple", channels=["keyword"])[:2] == ("INVALID_ARGUMENT", "channels")
        relay.mode = "down"
        assert refusal(running.retrieve, "wiki", "apple", **ACME)[0] == "UNAVAILABLE"
        running.stop()


class TestPostgres:
    @pytest.mark.parametrize("vector_type", ["vector(8)", "vector", "halfvec(8)"])
    def test_any_vector_column_works_and_a_zero_vector_is_no_match(
        self, start_server, attached, index, tmp_path, vector_type
    ):
        rows = [row(1, "zero", embedding=[0] * 8), row(2, "east", embedding=EAST)]
        config = attached(dense=index("postgres", rows, vector_type=vector_type))
        assert check(config, tmp_path).returncode == 0
        [hit] = start_server(config).retrieve("wiki", "q", query_vector=EAST, **ACME).hits
        assert hit.id == "2"
        assert hit.recall[0].score == pytest.approx(1)

    @pytest.mark.parametrize(
        ("vector_type", "indexed"),
        [
            ("vector(8)", "embedding vector_ip_ops"),
            ("vector(8)", "embedding vector_l2_ops"),
            ("vector", "(embedding::halfvec(8)) halfvec_cosine_ops"),
        ],
    )
    def test_its_own_vector_index_is_used(self, start_server, attached, index, vector_type, indexed):
        chance = random.Random(0)
        rows = [row(ref, "t", embedding=[chance.uniform(-0.3, 0.3) for _ in EAST]) for ref in range(3_000)]
        settings, name = index("postgres", [*rows, row(-1, "t", embedding=EAST)], vector_type=vector_type)
        sql(settings, f"CREATE INDEX {name}_graph ON {name} USING hnsw ({indexed})")
        sql(settings, f"ANALYZE {name}")
        running = start_server(attached(dense=(settings, name)))
        assert ids(running.retrieve("wiki", "q", query_vector=EAST, **ACME))[0] == "-1"
        # A session reports its scans as it ends.
        running.stop()
        scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = $1"
        wait_until(lambda: sql(settings, scans, f"{name}_graph")[0][0], 5)

    def test_more_than_one_of_ivfflat_s_lists_is_read(self, start_server, attached, index):
        vectors = unit_rows(np.random.default_rng(0).normal(size=(8_000, 8)).astype("f"))
        settings, name = index("postgres", [row(ref, "t", embedding=v) for ref, v in enumerate(vectors.tolist())])
        sql(settings, f"CREATE INDEX ON {name} USING ivfflat (embedding vector_cosine_ops) WITH (lists = 50)")
        sql(settings, f"ANALYZE {name}")
        running, found = start_server(attached(dense=(settings, name))), 0
        for query in vectors[:20]:
            nearest = set(map(str, np.argsort(-vectors @ query)[:10]))
            found += len(nearest & set(ids(running.retrieve("wiki", "q", query_vector=query, top_k=10, **ACME))))
        assert found >= 190

    def test_an_altered_table_is_seen_without_a_restart(self, start_server, attached, index):
        settings, name = index("postgres", [row(1, "apple")])
        running = start_server(attached((settings, name)))
        assert ids(running.retrieve("wiki", "apple", **ACME)) == ["1"]
        sql(settings, f"ALTER TABLE {name} ALTER org TYPE text[] USING ARRAY[org]")
        assert refusal(running.retrieve, "wiki", "apple", **ACME)[0] == "FAILED_PRECONDITION"
        time.sleep(2)
        assert ids(running.retrieve("wiki", "apple", **ACME)) == ["1"]
        assert "active transaction" not in running.log

    def test_a_title_is_searched(self, start_server, attached, index):
        running = start_server(attached(index("postgres", [row(1, "Book through the desk.", "Travel")])))
        assert ids(running.retrieve("wiki", "travel", **ACME)) == ["1"]


def test_vectors_that_take_no_filtered_search_are_scanned(start_server, attached, index, tmp_path):
    rows = [row(1, "plum"), row(2, "east", embedding=EAST), row(3, "theirs", org="Other", embedding=EAST)]
    config = attached(dense=index("opensearch", rows, has_graph=False))
    assert check(config, tmp_path).returncode == 0
    response = start_server(config).retrieve("wiki", "q", query_vector=EAST, **ACME)
    assert ids(response) == ["2", "1"]
    assert response.hits[0].recall[0].score == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", ["opensearch", "elasticsearch"])
class TestLucene:
    def test_a_long_chinese_query_is_answered(self, start_server, attached, index, kind):
        running = start_server(attached(index(kind, [row(1, "报销需要发票", "差旅")])))
        query = "发票" + "".join(map(chr, range(0x4E00, 0x4E00 + 5_000)))
        assert ids(running.retrieve("wiki", query, **ACME)) == ["1"]

    def test_an_alias_is_followed_at_once(self, start_server, attached, index, kind):
        settings, old = index(kind, [row(1, "apple")])
        _, new = index(kind, [row(2, "apple")])
        with rest(settings) as client:

            def point(source, target):
                actions = [{"remove": {"index": source, "alias": "live"}}, {"add": {"index": target, "alias": "live"}}]
                client.post("/_aliases", json={"actions": actions}).raise_for_status()

            client.put(f"/{old}/_alias/live").raise_for_status()
            client.post(f"/{old}_open/_doc?refresh=true", json={"ref": 3, "content": "apple"}).raise_for_status()
            running = start_server(attached((settings, "live")))
            assert ids(running.retrieve("wiki", "apple", **ACME)) == ["1"]
            point(old, new)
            assert ids(running.retrieve("wiki", "apple", **ACME)) == ["2"]
            # This one has no field for permissions, and so must not be taken for public.
            point(new, f"{old}_open")
            assert refusal(running.retrieve, "wiki", "apple")[0] == "FAILED_PRECONDITION"
