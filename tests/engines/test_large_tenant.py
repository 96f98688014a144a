"""PostgreSQL, with a tenant that is too large to read whole for a query."""

import random
from datetime import UTC, datetime

import pytest

from tests.support.foreign_indexes import sql
from tests.support.server import document, ids, wait_until

WORDS = [f"w{number}" for number in range(2_000)]


@pytest.fixture
def large(start_server, engine):
    """The same documents in PostgreSQL and in the embedded store, whose BM25 is exact."""
    config = {"rerank": {"chain": []}, "defaults": {"embedder": "none"}, "stores": {"engine": engine("postgres")}}
    made_at, running, chance = datetime.now(UTC), start_server(config), random.Random(0)
    running.made_at = made_at
    texts = (chance.choices(WORDS, [1 / rank for rank in range(1, 2_001)], k=30) for _ in range(8_000))
    documents = [document(str(at), " ".join(words), source="s", position=at) for at, words in enumerate(texts)]
    documents += [document("secret", "w900 w901 w0", allowed_principals=["hr"]), document("alone", "it's w0")]
    documents += [document("repeats", "w12 w12 w12 policy"), document("many", " ".join(WORDS[20:36]))]
    return running, [running.collection(documents, store=store) for store in ("engine", "embedded")]


def test_a_large_tenant_gets_nearly_the_exact_ranking_and_nothing_forbidden(large):
    (running, (pruned, exact)), chance, shared = large, random.Random(1), 0
    for _ in range(30):
        query = " ".join(chance.choice(WORDS[:commonest]) for commonest in (2, 30, 30, 300))
        found = ids(running.retrieve(pruned, query, top_k=50))
        assert len(found) == 50
        shared += len(set(found[:20]) & set(ids(running.retrieve(exact, query, top_k=10))))
    assert shared >= 0.97 * 300

    assert ids(running.retrieve(pruned, "w0 w12"))[0] == "repeats"
    assert ids(running.retrieve(pruned, " ".join(WORDS[20:44])))[0] == "many"
    assert ids(running.retrieve(pruned, "w900 w901 w0", principals=["hr"]))[0] == "secret"
    assert "secret" not in ids(running.retrieve(pruned, "w900 w901 w0", top_k=50))
    rare_and_common = ids(running.retrieve(pruned, "it's w0 nowhere", top_k=50))
    assert (rare_and_common[0], len(rare_and_common)) == ("alone", 50)
    assert ids(running.retrieve(pruned, "w0 w1", tenant="other")) == []


@pytest.mark.parametrize(("is_analysed", "most_rows"), [(True, 3_500), (False, 8_000 + 3_500)])
def test_keywords_and_neighbours_read_a_small_part_of_it(large, engine, is_analysed, most_rows):
    """Just after a bulk load the planner takes the tenant for a small one. Only the search itself may then read it."""
    running, (name, _) = large
    settings, uid = engine("postgres"), running.call("GetCollection", name=name).collection.index_id
    table = f"shortlist_{uid}"

    def rows_read():
        """A connection reports its counts as it ends."""
        running.stop()
        others = "SELECT FROM pg_stat_activity WHERE backend_start > $1 AND application_name = 'shortlist'"
        wait_until(lambda: not sql(settings, others, running.made_at))
        counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = $1"
        return sql(settings, counts, table)[0][0]

    sql(settings, f"VACUUM ANALYZE {table}")
    if not is_analysed:
        sql(settings, "DELETE FROM pg_statistic WHERE starelid = $1::text::regclass", table)
    before = rows_read()
    hits = running.start().retrieve(name, "w0 w40 w50", top_k=20, neighbors=5).hits
    assert sum(len(hit.neighbors) for hit in hits) > 180
    assert 200 < rows_read() - before < most_rows


def test_long_rows_that_alone_hold_both_words_do_not_crowd_out_better_ones(large):
    running, _ = large
    texts = ["alpha alpha x y z", "beta beta x y z", *["v w x y z"] * 2] * 2_400 + [f"alpha beta {'x ' * 60}"] * 60
    name = running.collection([document(str(n), text) for n, text in enumerate(texts)], store="engine")
    assert max(map(int, ids(running.retrieve(name, "alpha beta")))) < 9_600
