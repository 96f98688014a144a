"""Collections over indexes that something else has filled, in that something's own layout."""

import pytest

from tests.support.foreign_indexes import MAPPING, fill, row
from tests.support.relay import Relay
from tests.support.server import check, document, ids, reasons, refusal, wait_until

ROWS = [
    row(1, "apple tart", "Fruit", readers=[], year=2023),
    row(2, "apple pie", "Secret", readers=["hr"]),
    row(3, "apple juice", "Theirs", org="Acme Two", readers=[]),
    row(4, "plum jam", "Other", year=None),
    row(5, "apple sauce", "Nobody's", org=None, year=2020),
]


@pytest.fixture
def attach(engine, attached):
    def config(keyword, dense, mapping=MAPPING, **urls):
        sources = {}
        for kind in {keyword, dense}:
            settings = engine(kind)
            sources[kind] = (settings | {"url": urls.get(kind, settings["url"])}, fill(settings, ROWS))
        return attached(sources[keyword], sources[dense], mapping)

    return config


@pytest.mark.parametrize(
    ("keyword", "dense"),
    [
        ("elasticsearch", "qdrant"),
        ("opensearch", "postgres"),
        ("postgres", "opensearch"),
        ("elasticsearch", "elasticsearch"),
    ],
)
def test_channels_in_any_engines_are_joined_by_id_within_the_scope(start_server, attach, tmp_path, keyword, dense):
    config = attach(keyword, dense)
    assert check(config, tmp_path).returncode == 0
    running = start_server(config)

    def each_channel(**scope):
        responses = [
            running.retrieve("wiki", 'apple "(', channels=[channel], **scope) for channel in ("keyword", "dense")
        ]
        assert all(
            [hit.recall[0].rank for hit in each.hits] == list(range(1, len(each.hits) + 1)) for each in responses
        )
        return [sorted(ids(each)) for each in responses]

    hit = running.retrieve("wiki", "apple tart", tenant="Acme").hits[0]
    assert hit.id == "1"
    assert hit.title == "Fruit"
    assert hit.text == "apple tart"
    assert hit.metadata["year"].int_value == 2023
    assert [each.channel for each in hit.recall] == ["keyword", "dense"]
    assert hit.recall[1].score == pytest.approx(1, abs=1e-3)
    assert each_channel(tenant="Acme") == [["1"], ["1", "4"]]
    assert each_channel(tenant="Acme", principals=["hr", "7"]) == [["1", "2"], ["1", "2", "4"]]
    assert each_channel() == [["5"], ["5"]]
    recent = {"range": {"field": "year", "gt": {"int_value": 2023}}}
    assert each_channel(tenant="Acme", principals=["hr"], filter=recent) == [["2"], ["2"]]
    assert each_channel(tenant="Acme", principals=["hr"], filter={"none_of": {"filters": [recent]}}) == [
        ["1"],
        ["1", "4"],
    ]
    assert each_channel(tenant="Acme", filter={"equals": {"field": "year", "value": {"string_value": "x"}}}) == [[], []]
    found = running.call("GetDocuments", collection="wiki", tenant="Acme", ids=["1", "2", "3", "x"]).documents
    assert [each.id for each in found] == ["1"]
    assert refusal(running.upsert, "wiki", [document("1")])[0] == "FAILED_PRECONDITION"
    assert refusal(running.call, "DeleteCollection", name="wiki")[0] == "FAILED_PRECONDITION"


def test_a_scope_that_the_mapping_cannot_enforce_is_refused(start_server, attach):
    running = start_server(attach("postgres", "postgres", {"id": "ref", "text": "content"}))
    for field, value in (("tenant", "Acme"), ("principals", ["hr"]), ("filter", {"exists": {"field": "year"}})):
        assert refusal(running.retrieve, "wiki", "apple", **{field: value})[:2] == ("INVALID_ARGUMENT", field)


def test_a_wrong_mapping_is_explained_and_opens_nothing(start_server, attach, tmp_path):
    config = attach("elasticsearch", "qdrant", MAPPING | {"principals": "raeders", "metadata": ["heading"]})
    report = check(config, tmp_path).stdout
    for fault in ("it has no field 'raeders'", "'heading' is analysed text", "no record has the field 'raeders'"):
        assert fault in report
    assert refusal(start_server(config).retrieve, "wiki", "apple", tenant="Acme")[0] == "FAILED_PRECONDITION"
    config = attach("postgres", "postgres")
    config["attached"]["wiki"]["embedder"] = "english"
    assert "have 8 dimensions, but the embedder makes 384" in check(config, tmp_path).stdout


@pytest.mark.parametrize("lost", ["opensearch", "postgres"])
@pytest.mark.parametrize(("mode", "reason"), [("down", "unavailable"), ("hung", "timeout")])
def test_one_engine_s_outage_leaves_the_other_channel_and_heals_itself(
    start_server, attach, engine, lost, mode, reason
):
    with Relay(engine(lost)["url"]) as relay:
        config = attach("opensearch", "postgres", **{lost: relay.url})
        config["stores"][lost]["timeout_ms"] = 400
        config["attached"]["wiki"]["allow_stale_permissions"] = lost == "opensearch"
        running = start_server(config)

        def ask():
            return running.retrieve("wiki", "apple tart", tenant="Acme", timeout=3)

        wait_until(lambda: not ask().degradations)
        relay.mode = mode
        for expected in (reason, reason, "circuit_open"):
            response = ask()
            assert ids(response)[0] == "1"
            assert reasons(response)[0] == expected
            assert len(response.hits[0].recall) == 1
        relay.mode = "up"
        wait_until(lambda: not ask().degradations, 10)
        running.stop()


@pytest.mark.parametrize("kind", ["postgres", "elasticsearch"])
def test_mapped_positions_give_neighbors_within_the_scope(start_server, engine, attached, kind):
    words = ["alpha", "bravo", "charlie", "delta"]
    rows = [row(7, word, year=at, readers=["hr"] * (word == "bravo")) for at, word in enumerate(words, 1)]
    source = (engine(kind), fill(engine(kind), rows))
    running = start_server(attached(source, source, MAPPING | {"source": "org", "position": "year", "page": "year"}))
    asked = {"tenant": "Acme", "neighbors": 2, "channels": ["keyword"]}
    [hit] = running.retrieve("wiki", "charlie", filter={"source_prefix": "Ac"}, **asked).hits
    assert hit.location.page == 3
    assert [neighbor.text for neighbor in hit.neighbors] == ["alpha", "delta"]
    assert not running.retrieve("wiki", "charlie", filter={"source": "Other"}, **asked).hits


def test_an_attached_collection_takes_its_ranking_settings_from_the_configuration(start_server, attach):
    running = start_server(attach("postgres", "postgres"))
    scope = {"tenant": ROWS[0]["org"], "channels": ["keyword"]}
    assert ids(running.retrieve("wiki", "marmalade", **scope)) == []
    running.config["attached"]["wiki"]["ranking"] = {"synonyms": [{"terms": ["marmalade", "jam"]}]}
    assert "restart" not in running.reload()
    assert ids(running.retrieve("wiki", "marmalade", **scope)) == ["4"]
    running.config["attached"]["wiki"]["ranking"] = {"prior": -1}
    assert "attached.wiki.ranking.prior" in running.reload()
    assert "[attached.NAME.ranking]" in refusal(running.call, "UpdateCollection", name="wiki")[2]
    assert refusal(running.call, "ReindexCollection", name="wiki")[0] == "FAILED_PRECONDITION"
