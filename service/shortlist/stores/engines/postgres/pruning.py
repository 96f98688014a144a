"""Narrows a keyword search to the rows that hold enough of the query's weight to be among the best.

PostgreSQL's index finds rows but cannot rank them, so each one that it finds must be read.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.stores.engines.postgres.sql import lexeme

# A tsquery that spells out every way to combine terms doubles with each, so the rest are taken as one.
_MAX_COMBINED = 9
# A short row that repeats a term may score as much as one with half as much weight again.
_REPEATS_GAIN = 1.5
_STEPS = 1_024


@dataclass(frozen=True, slots=True)
class Pruned:
    """`tsquery` finds every row that has a term in `complete`, and only some of those that have the others."""

    tsquery: str
    complete: frozenset[str]
    # The rows that it leaves out have less weight than this.
    least_weight: float


def likely_score(repeats: Mapping[str, int], shares: Mapping[str, float], wanted_share: float) -> float:
    """The highest sum of weights that such a share of the rows reach, if terms occur independently. Rounded down."""
    weights = _weights(repeats, shares)
    step = sum(weights.values()) / _STEPS or 1
    chances = np.zeros(_STEPS + 1)
    chances[0] = 1
    for term, weight in weights.items():
        chances = chances * (1 - shares[term]) + np.roll(chances, int(weight / step)) * shares[term]
    reaching = chances[::-1].cumsum()[::-1]
    return int(np.flatnonzero(reaching >= wanted_share).max(initial=0)) * step


def prune(repeats: Mapping[str, int], shares: Mapping[str, float], score: float) -> Pruned:
    """Keeps the rows that may reach `score`. `shares` has the share of the rows that hold each term, or 0 if tiny."""
    rare = [term for term in repeats if not shares[term]]
    weights, least = _weights(repeats, shares), score / _REPEATS_GAIN
    terms = sorted(weights, key=lambda term: (-weights[term], term))
    groups = [(term,) for term in terms[:_MAX_COMBINED]] + [tuple(terms[_MAX_COMBINED:])]
    # A row with any term of a group is credited with them all, so that none is left out wrongly.
    credit = {group: sum(weights[term] for term in group) for group in groups if group}
    combined = _reaching(
        least, [(_any_of(group), credit[group]) for group in sorted(credit, key=lambda group: -credit[group])]
    )
    complete = (term for group in credit if credit[group] >= least for term in group)
    return Pruned(" | ".join([*map(lexeme, rare), combined]), frozenset([*rare, *complete]), least)


def _weights(repeats: Mapping[str, int], shares: Mapping[str, float]) -> dict[str, float]:
    return {term: repeats[term] * -math.log(shares[term]) for term in repeats if shares[term]}


def _any_of(terms: Sequence[str]) -> str:
    return f"({' | '.join(map(lexeme, terms))})"


def _reaching(least: float, parts: Sequence[tuple[str, float]]) -> str:
    """Matches the rows for which the parts that they match weigh at least so much together. Empty if none can."""
    ways = []
    for at, (part, weight) in enumerate(parts):
        if weight >= least:
            ways.append(part)
        elif others := _reaching(least - weight, parts[at + 1 :]):
            ways.append(f"{part} & ({others})")
    return " | ".join(ways)
