import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.pipeline.ranking import FusedRecall
from shortlist.pipeline.thesauri import Thesauri
from shortlist.resilience.deadline import NO_DEADLINE
from shortlist.text.synonyms import Glosser, Thesaurus, expand
from shortlist.values.boosts import Boosts, Recency, ValueBoost
from shortlist.values.collections import Collection, Fusion, RankingSettings
from shortlist.values.documents import Passage
from shortlist.values.results import Recalled, Report

GROUPS = (("k8s", "Kubernetes"), ("年假", "带薪假期", "annual leave"), ("IT", "help desk"), ("leave", "absence"))
GROUPS += (("AIDS", "HIV"), ("US", "United States"), (".NET", "dotnet"), ("AD", "directory"), ("PR", "pull request"))
NEW_YEAR_2026 = 1_767_225_600


@pytest.mark.parametrize(
    ("query", "expanded"),
    [
        ("K8S pods", "K8S (Kubernetes) pods"),
        ("ｋ８ｓ集群的年假？", "k8s (Kubernetes)集群的年假 (带薪假期, annual leave)?"),
        ("帶薪假期", "帶薪假期 (年假, annual leave)"),
        ("annual leaves", "annual leaves (年假, 带薪假期)"),
        ("is k8s Kubernetes? k8s!", "is k8s Kubernetes? k8s!"),
        ("is it down? ask IT", "is it down? ask IT (help desk)"),
        ("mk8s", "mk8s"),
        ("ads in open PRs", "ads in open PRs (pull request)"),
        ("tell us the net cost of a hearing aid", "tell us the net cost of a hearing aid"),
        ("hiv in the US on .net", "hiv (AIDS) in the US (United States) on .net (dotnet)"),
    ],
)
def test_synonyms_are_added_once_after_the_longest_whole_term(query, expanded):
    assert expand(query, [Thesaurus(GROUPS, "")]) == expanded


@pytest.mark.parametrize(
    ("query", "text", "glossed"),
    [
        ("k8s pods", "Kubernetes runs them. Use kubernetes.", "k8s (Kubernetes) runs them. Use k8s (kubernetes)."),
        ("k8s pods", "Ask in K8s chat. Kubernetes runs them.", "Ask in K8s chat. k8s (Kubernetes) runs them."),
        ("dotnet", "Use .NET 8", "Use dotnet (.NET) 8"),
        ("k8s or Kubernetes", "Kubernetes runs them.", None),
        ("pods", "Kubernetes runs them.", None),
    ],
)
def test_a_passage_gains_the_query_s_word_beside_each_synonym_that_the_query_lacks(query, text, glossed):
    assert Glosser(query, [Thesaurus(GROUPS, "")]).gloss(Passage("a", text)).text == (glossed or text)


@given(st.text(max_size=40), st.lists(st.tuples(st.text(max_size=5), st.text(max_size=5)), max_size=4))
def test_any_query_and_synonyms_can_be_expanded(query, groups):
    assert expand(query, [Thesaurus((), "")]) == query
    assert expand(f"{query} k8s", [Thesaurus(groups, "en"), Thesaurus(GROUPS, "de")])


@pytest.mark.parametrize(
    ("value", "boost"),
    [
        ("2025-01-01", 2),
        (2025, 2),
        ("2025", 2),
        (NEW_YEAR_2026 - 365 * 86_400, 2),
        (["2001-01-01", "2030-01-01T10:00Z"], 4),
        ("soon", 0),
        (True, 0),
        (-1e308, 0),
    ],
)
def test_recency_halves_with_each_half_life(value, boost):
    assert Boosts(Recency("at", 365, 4)).of({"at": value}, NEW_YEAR_2026) == pytest.approx(boost)


def test_boosts_add_up_within_bounds():
    boosts = Boosts(None, (ValueBoost("tag", "a", 7), ValueBoost("tag", "3", 7), ValueBoost("old", "true", -2)))
    assert [boosts.of(held, 0) for held in ({"tag": ["a", 3.0]}, {"tag": "a", "old": True}, {"old": 1})] == [10, 5, 0]


@given(
    st.lists(st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 9)), min_size=2, max_size=2),
    st.integers(-10, 10),
)
def test_equal_boosts_leave_the_fused_order(channels, boost):
    lists = [sorted(scores.items(), key=lambda match: -match[1]) for scores in channels]
    fused = FusedRecall([Recalled("keyword", 0, lists[0]), Recalled("dense", 0, lists[1])], Fusion())
    assert fused.boosted(dict.fromkeys(fused.scores, boost)) == list(fused.scores)


async def test_a_collection_s_synonyms_are_prepared_once_until_they_change():
    async def of(uid, *terms):
        collection = Collection("c", uid, "embedded", "", "none", ranking=RankingSettings(synonyms=(terms,)))
        [thesaurus] = await thesauri.of(collection, NO_DEADLINE, Report())
        return thesaurus

    thesauri = Thesauri()
    first, other = await of("1", "car", "auto"), await of("2", "lift", "elevator")
    assert (await of("2", "lift", "elevator"), await of("1", "car", "auto")) == (other, first)
    assert await of("1", "car", "motor") is not first
