"""Narrows a keyword search to the rows that hold enough of the query's rarer terms to be among the best.

PostgreSQL's index finds rows but cannot rank them, so each one that it finds must be read.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.stores.engines.postgres.sql import lexeme

# Every way to combine this many terms is weighed. Commoner terms still count towards a row's score.
_MAX_COMBINED = 8
_ENOUGH = 1 / 5
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Pruned:
    """`tsquery` finds every row that has a term in `complete`, and only some of those that have the others."""

    tsquery: str
    complete: frozenset[str]


def prune(repeats: Mapping[str, int], shares: Mapping[str, float], wanted_share: float) -> Pruned:
    """Keeps about `wanted_share` of the rows. `shares` has the share that hold each term, or 0 for a very rare one."""
    rare = [term for term in repeats if not shares[term]]
    weights = {term: repeats[term] * -math.log(shares[term] / 2) for term in repeats if shares[term]}
    terms = sorted(weights, key=lambda term: (-weights[term], term))[:_MAX_COMBINED]
    least = _least_weight([weights[term] for term in terms], [shares[term] for term in terms], wanted_share)
    ways = [*map(lexeme, rare), _reaching(least, [(term, weights[term]) for term in terms])]
    complete = [*rare, *(term for term in terms if weights[term] >= least)]
    return Pruned(" | ".join(filter(None, ways)), frozenset(complete))


def _least_weight(weights: Sequence[float], shares: Sequence[float], wanted_share: float) -> float:
    """The sum of weights that so many rows reach, if terms occur independently."""
    has_term = np.arange(1, 2 ** len(weights))[:, None] >> np.arange(len(weights)) & 1
    sums, chances = has_term @ weights, np.where(has_term, shares, np.subtract(1, shares)).prod(axis=1)
    best_first = np.argsort(-sums)
    kept = chances[best_first].cumsum()
    last = min(int(np.searchsorted(kept, wanted_share)), len(sums) - 1)
    # One more combination may bring in a common term alone, and with it far more rows than are wanted.
    if last and kept[last - 1] > wanted_share * _ENOUGH:
        last -= 1
    return float(sums[best_first[last]]) - _ROUNDING


def _reaching(least: float, terms: Sequence[tuple[str, float]]) -> str:
    """Matches rows whose terms weigh at least so much together. Empty if none can."""
    ways = []
    for at, (term, weight) in enumerate(terms):
        if weight >= least:
            ways.append(lexeme(term))
        elif others := _reaching(least - weight, terms[at + 1 :]):
            ways.append(f"{lexeme(term)} & ({others})")
    return " | ".join(ways)
