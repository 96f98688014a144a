"""Keyword search on a table of our own. `ts_rank` knows nothing of how rare a term is, so this has BM25's form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shortlist.stores.engines.postgres.pruning import Pruned, likely_score, prune
from shortlist.stores.engines.postgres.sql import OwnStatement, lexeme
from shortlist.stores.engines.protocol import BM25_B, BM25_K1
from shortlist.stores.protocol import Matches
from shortlist.values.filters import Filter

# A tsvector holds under 1 MiB.
_TSVECTOR_BYTES = 900_000
# More repeats than this hardly change a score.
_MAX_REPEATS = 64

_SAMPLED_ROWS = 512
# With more matching rows than this, only the most promising are scored: at least so many for each hit that is wanted.
_MAX_SCORED_ROWS = 4_000
_SCORED_FOR_ONE_HIT = 2
_KEYS = 2**128

# Where statistics have not caught up with a tenant, the planner would sort all of its rows to take the sample.
PLANNER_SETTINGS = "SET LOCAL enable_sort = off;"

# Keys are hashes, so a tenant's lowest are a random sample, and how far they reach tells how large the tenant is.
_SAMPLE = """
WITH sample AS MATERIALIZED (
    SELECT key, tenant, length, facets, words FROM {table} WHERE tenant = {tenant} ORDER BY key LIMIT {rows}
), visible AS MATERIALIZED (SELECT length, words FROM sample WHERE {where} AND (SELECT count(*) FROM sample) = {rows})
SELECT (SELECT max(key) FROM sample), count(*), avg(length)::float8, count(*) FILTER (WHERE words @@ {any_term}),
    ARRAY(SELECT lexeme FROM visible, unnest(ts_filter(setweight(words, 'A', {terms}), '{{a}}'))
        WHERE words @@ {any_term})
FROM visible
"""
# What no sample has estimated is taken from the matching rows, as if they were half of all.
# Each part is materialized, or on a table that has no statistics yet it may be run again for every row.
_RANK = """
WITH matching AS MATERIALIZED (
    SELECT name, length, ts_filter(setweight(words, 'A', {terms}), '{{a}}') AS found FROM {table}
    WHERE words @@ {tsquery} AND {where}
), totals AS MATERIALIZED (
    SELECT coalesce({rows}, 2 * count(*)) AS rows, coalesce({usual}, avg(length)::float8) AS usual FROM matching
), occurrences AS MATERIALIZED (
    SELECT name, length, lexeme COLLATE "C", cardinality(positions)::float8 AS times FROM matching, unnest(found)
), weights AS MATERIALIZED (
    SELECT lexeme, repeats * ln(1 + (greatest(rows - having_it, 0) + 0.5) / (having_it + 0.5)) AS weight, usual
    FROM (SELECT lexeme, count(*)::float8 AS seen FROM occurrences GROUP BY lexeme) counted
    JOIN unnest({terms}, {repeats}, {estimates}) AS asked (lexeme, repeats, estimate) USING (lexeme),
    greatest(seen, estimate) AS having_it, totals
)
SELECT name, sum(weight * times * ({k1} + 1) / (times + {k1} * (1 - {b} + {b} * length / usual)))::real AS score
FROM occurrences JOIN weights USING (lexeme) GROUP BY name ORDER BY score DESC, name LIMIT {limit}
"""


@dataclass(frozen=True, slots=True)
class _Estimates:
    """Of the rows within the scope: how many there are, their usual length, and how many hold each term."""

    rows: float
    usual_length: float
    having: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class KeywordSearch:
    """`terms` has how often the query repeats each."""

    connection: Any
    table: str
    tenant: str
    scope: Filter
    terms: Mapping[str, int]

    async def best(self, limit: int) -> Matches:
        if estimates := await self._estimate_if_many():
            shares = {term: count / estimates.rows for term, count in estimates.having.items()}
            hoped = likely_score(self.terms, shares, limit * _SCORED_FOR_ONE_HIT / estimates.rows)
            pruned = prune(self.terms, shares, hoped)
            matches = await self._rank_pruned(pruned, estimates, limit)
            if len(matches) == limit:
                # The rows that hold many of the terms may be long ones, which score far less than was hoped.
                if (reached := matches[-1][1]) < pruned.least_weight:
                    return await self._rank_pruned(prune(self.terms, shares, reached), estimates, limit)
                return matches
        return await self._rank(self._any_term, estimates, limit)

    async def _rank_pruned(self, pruned: Pruned, estimates: _Estimates, limit: int) -> Matches:
        uncounted = {term: count for term, count in estimates.having.items() if term not in pruned.complete}
        return await self._rank(pruned.tsquery, replace(estimates, having=uncounted), limit)

    @property
    def _any_term(self) -> str:
        return " | ".join(map(lexeme, self.terms))

    async def _estimate_if_many(self) -> _Estimates | None:
        """None when few enough rows match to score them all."""
        sql = OwnStatement()
        query = _SAMPLE.format(
            table=self.table,
            tenant=sql.bind(self.tenant, "text"),
            where=sql.where(self.scope),
            terms=sql.bind(list(self.terms), "text[]"),
            any_term=sql.bind(self._any_term, "text::tsquery"),
            rows=_SAMPLED_ROWS,
        )
        last_key, visible, usual_length, matching, found = await self.connection.fetchrow(query, *sql.parameters)
        scale = _KEYS / int(last_key, 16) if matching else 0
        if matching * scale <= _MAX_SCORED_ROWS:
            return None
        counts = Counter(found)
        return _Estimates(visible * scale, usual_length, {term: counts[term] * scale for term in self.terms})

    async def _rank(self, tsquery: str, estimates: _Estimates | None, limit: int) -> Matches:
        sql = OwnStatement()
        query = _RANK.format(
            table=self.table,
            terms=sql.bind(list(self.terms), "text[]"),
            repeats=sql.bind(list(self.terms.values()), "float8[]"),
            estimates=sql.bind([estimates and estimates.having.get(term) for term in self.terms], "float8[]"),
            rows=sql.bind(estimates and estimates.rows, "float8"),
            usual=sql.bind(estimates and estimates.usual_length, "float8"),
            tsquery=sql.bind(tsquery, "text::tsquery"),
            where=sql.where(self.scope),
            k1=BM25_K1,
            b=BM25_B,
            limit=limit,
        )
        return [(name, score) for name, score in await self.connection.fetch(query, *sql.parameters)]


def tsvector(words: Sequence[str]) -> str:
    """Our own terms, bypassing PostgreSQL's parser, which leaves Chinese unsplit. Positions only count repeats."""
    entries, size = [], 0
    for word, count in Counter(words).items():
        repeats = min(count, _MAX_REPEATS)
        size += len(word.encode()) + 8 + 2 * repeats
        if size > _TSVECTOR_BYTES:
            break
        entries.append(f"{lexeme(word)}:{','.join(map(str, range(1, repeats + 1)))}")
    return " ".join(entries)
