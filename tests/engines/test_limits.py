"""What an engine refuses is the caller's trouble alone, and leaves the collection as it was."""

from tests.support.foreign_indexes import rest
from tests.support.server import document, ids, refusal


def on(settings):
    return {
        "rerank": {"chain": []},
        "defaults": {"store": "engine", "embedder": "none"},
        "stores": {"engine": settings},
    }


def test_a_filter_over_the_clause_limit_opens_no_breaker(start_server, engine):
    running = start_server(on(engine("opensearch")))
    name = running.collection([document("a", "apple", {"day": "x"})])
    ranges = [{"range": {"field": "day", "gte": {"string_value": f"d{number}"}}} for number in range(999)]
    for _ in range(6):
        code, _, message = refusal(running.retrieve, name, "apple", filter={"any_of": {"filters": ranges}})
        assert code == "FAILED_PRECONDITION"
        assert "limit on clauses" in message
    assert ids(running.retrieve(name, "apple")) == ["a"]


def test_a_refused_first_write_fixes_no_dimensions(start_server, engine):
    running = start_server(on(engine("elasticsearch")))
    name = running.collection()
    assert refusal(running.upsert, name, [document("a", vector=[1] * 5_000)])[0] == "FAILED_PRECONDITION"
    running.upsert(name, [document("a", vector=[1, 0])])
    assert ids(running.retrieve(name, "q", query_vector=[1, 0])) == ["a"]


def test_a_write_is_split_by_its_encoded_size(start_server, engine):
    """The tests' engines take 10 MiB a request. These documents come to 2 MiB, and their records to 17."""
    settings = engine("opensearch")
    with rest(settings) as client:
        [node] = client.get("/_nodes/http").json()["nodes"].values()
    assert node["http"]["max_content_length_in_bytes"] == 10 * 2**20
    running = start_server(on(settings))
    name = running.collection()
    running.upsert(name, [document(str(number), "a", {"tags": list(range(200))}) for number in range(1_500)])
    assert running.call("GetCollection", name=name).document_count == 1_500
