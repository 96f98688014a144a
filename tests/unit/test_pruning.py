import math
import random
import re

import pytest

from shortlist.stores.engines.postgres.pruning import likely_score, prune


def keeping(share_of_rows, shares):
    repeats = dict.fromkeys(shares, 1)
    return prune(repeats, shares, likely_score(repeats, shares, share_of_rows))


def finds(pruned, row):
    return eval(re.sub(r"'(\w+)'", lambda term: str(term[1] in row), pruned.tsquery))


@pytest.mark.parametrize("seed", range(30))
def test_it_keeps_the_rows_with_the_most_weight(seed):
    chance = random.Random(seed)
    shares = {f"t{n}": chance.choice([0.02, 0.1, 0.3, 0.9, 1]) for n in range(chance.choice([1, 2, 4, 8, 14, 30]))}
    pruned = keeping(0.02, shares | {"rare": 0})
    rows = [{term for term, share in shares.items() if chance.random() < share} for _ in range(2_000)]
    rows.append(set(sorted(shares, key=shares.get)[len(shares) // 3 :]))
    rows.sort(key=lambda row: math.prod(shares[term] for term in row))
    assert all(finds(pruned, row) for row in rows[:20] if row)
    assert pruned.complete == {term for term in [*shares, "rare"] if finds(pruned, {term})} >= {"rare"}


def test_a_common_term_needs_another_unless_that_is_in_nearly_every_row():
    assert not finds(keeping(0.01, {"a": 0.2, "b": 0.15}), {"b"})
    assert finds(keeping(0.01, {"a": 0.9, "b": 0.15}), {"b"})
