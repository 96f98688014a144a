import json
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.pipeline.fusion import fuse, recall_support
from shortlist.pipeline.ranking import FusedRecall, Judgement, Verdict, foreign_to, rank
from shortlist.values.collections import UNSET_FUSION, Fusion
from shortlist.values.requests import Ranking
from shortlist.values.results import Recalled


@st.composite
def ranking(draw):
    scored = draw(st.dictionaries(st.sampled_from("abcdefgh"), st.integers(-50, 50).map(lambda n: n / 7)))
    ids = sorted(scored, key=lambda id_: -scored[id_])
    return Ranking(ids, draw(st.sampled_from([0.25, 1, 3])), [scored[id_] for id_ in ids])


rankings = st.lists(ranking(), min_size=1, max_size=4)
methods = st.sampled_from(["rrf", "min_max", "distribution", "margin"])


@given(rankings, st.integers(0, 100))
def test_rrf_is_the_sum_of_weight_over_k_plus_rank(lists, k):
    expected = {}
    for each in lists:
        for place, id_ in enumerate(each.ids, 1):
            expected[id_] = expected.get(id_, 0) + Fraction(each.weight) / (k + place)
    assert fuse(lists, Fusion("rrf", k)) == pytest.approx({id_: float(score) for id_, score in expected.items()})


@given(rankings, methods)
def test_the_order_is_by_score_then_id_whatever_the_order_of_the_rankings(lists, method):
    fused = fuse(lists, Fusion(method))
    assert list(fused) == sorted(fused, key=lambda id_: (-fused[id_], id_))
    assert list(fuse(lists[::-1], Fusion(method)).items()) == list(fused.items())


@given(rankings, ranking(), methods)
def test_being_in_one_more_ranking_never_hurts(lists, extra, method):
    before, after = fuse(lists, Fusion(method)), fuse([*lists, extra], Fusion(method))
    assert all(after[id_] >= score for id_, score in before.items())


@given(rankings, st.sampled_from(["min_max", "distribution"]))
def test_score_fusion_ignores_a_channel_s_scale(lists, method):
    rescaled = [Ranking(each.ids, each.weight, [score * 40 + 3 for score in each.scores]) for each in lists]
    assert fuse(rescaled, Fusion(method)) == pytest.approx(fuse(lists, Fusion(method)))


@given(rankings)
def test_support_is_from_0_to_1(lists):
    assert all(0 <= support <= 1 + 1e-12 for support in recall_support(lists).values())


def test_margin_fusion_listens_to_the_channel_with_a_clear_leader():
    others = [str(n) for n in range(48)]
    flat = Ranking(["a", *others, "b"], 1, [10, *[9.5] * 48, 9])
    decided = Ranking(["b", *others, "a"], 1, [0.8, *[0.3] * 48, 0.2])
    fused = fuse([flat, decided], Fusion("margin"))
    assert (fused["a"], fused["b"]) == pytest.approx((0.1, 0.75))


def test_rrf_by_lead_weighs_each_channel_by_the_margin_of_its_best_hit():
    others = [str(n) for n in range(48)]
    flat = Ranking(["a", *others, "b"], 2, [10, *[9.5] * 48, 9])
    close_cosines = Ranking(["b", "c"], 1, [0.9, 0.82], spread=0.1)
    assert next(iter(fuse([flat, close_cosines], Fusion("rrf", 1)))) == "a"
    fused = fuse([flat, close_cosines], Fusion("rrf", 1, by_lead=True))
    assert (fused["a"], fused["b"]) == pytest.approx((2 * 0.1 / 2, 2 * 0.1 / 51 + 0.8 / 2))


def test_the_embedder_s_spread_carries_over_to_any_method_and_its_flag_does_not():
    default = Fusion("rrf", 2, {"dense": 3}, by_lead=True, dense_spread=0.1)
    assert UNSET_FUSION.over(default) == default
    assert Fusion("rrf", 60).over(default) == Fusion("rrf", 60, dense_spread=0.1)
    assert Fusion("margin", dense_spread=0.3).over(default).dense_spread == 0.3


@pytest.mark.parametrize(("spread", "first"), [(0.1, "zh"), (0, "en")])
def test_the_prior_does_not_bury_an_answer_in_another_script(spread, first):
    texts = {"en": "Annual leave forms", "zh": "员工每年有十五天年假。"}
    dense = Recalled("dense", 0, [("zh", 0.9), ("en", 0.85), ("other", 0.8)])
    fused = FusedRecall([Recalled("keyword", 0, [("en", 7)]), dense], Fusion(dense_spread=spread))
    verdict = Verdict({0: Judgement(0.5, 0), 1: Judgement(0.7, 1)}, prior=15)
    ordering = rank(list(texts), verdict, 2, fused, foreign_to("How many days of leave?", texts))
    assert list(texts)[ordering.kept[0]] == first


def test_distribution_fusion_spans_three_deviations_each_way():
    fused = fuse([Ranking("abc", 2, [3, 2, 1])], Fusion("distribution"))
    assert fused == pytest.approx({"a": 2 * 4 / 6, "b": 2 * 3 / 6, "c": 2 * 2 / 6})


@pytest.mark.parametrize("case", json.loads((Path(__file__).parents[1] / "data/ranx.json").read_text()))
def test_it_agrees_with_ranx(case):
    lists = [
        Ranking(list(run), weight, list(run.values()))
        for run, weight in zip(case["runs"], case["weights"], strict=True)
    ]
    assert fuse(lists, Fusion(case["method"], case["k"])) == pytest.approx(case["fused"])
