import math
import random
import re
from itertools import product

import pytest

from shortlist.stores.engines.postgres.pruning import prune


@pytest.mark.parametrize("seed", range(40))
def test_it_keeps_the_rows_with_the_rarest_terms_and_enough_of_them(seed):
    chance, wanted = random.Random(seed), 0.005
    shares = {term: chance.choice([0.002, 0.02, 0.3, 1]) for term in "abcde"[: chance.randint(1, 5)]}
    pruned = prune(dict.fromkeys([*shares, "z"], 1), shares | {"z": 0}, wanted)

    def finds(row):
        return eval(re.sub(r"'(\w)'", lambda term: str(term[1] in row), pruned.tsquery))

    def weight(row):
        return sum(-math.log(shares[term] / 2) for term in row)

    def share(row):
        return math.prod(shares[term] if term in row else 1 - shares[term] for term in shares)

    rows = [row for parts in product(*((term, "") for term in shares)) if (row := "".join(parts))]
    kept, dropped = [row for row in rows if finds(row)], [row for row in rows if not finds(row)]
    assert min(map(weight, kept)) > max(map(weight, dropped), default=0)
    assert not dropped or sum(map(share, kept)) >= wanted / 5
    assert pruned.complete == {term for term in [*shares, "z"] if finds(term)} >= {"z"}


def test_a_common_term_alone_is_not_enough_where_pairs_abound():
    assert prune({"a": 1, "b": 1}, {"a": 0.2, "b": 0.1}, 0.01).tsquery == "'b' & ('a')"
