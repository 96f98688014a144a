import json
import math
import random
import shlex
from itertools import product
from pathlib import Path
from unittest.mock import patch

import pytest

from shortlist.evaluation import sweep
from shortlist.evaluation.metrics import Grader
from shortlist.evaluation.plan import Plan
from shortlist.evaluation.probing import Prober
from shortlist.evaluation.questions import Question, read_lists
from shortlist.pipeline.ranking import Judgement
from shortlist.text.synonyms import Glosser, Thesaurus
from shortlist.values.collections import Fusion
from shortlist.values.results import Recalled
from shortlist.wire.ranking import fusion_message
from tests.support import provider as mock
from tests.support.server import document, ids, run_cli

TOPICS = 30


async def knows_the_answer(body, request):
    topic = body["query"].split()[0]
    results = [
        {"index": at, "relevance_score": 0.9 if f"{topic} answer" in text else 0.2}
        for at, text in enumerate(body["documents"])
    ]
    return await mock.reply({"results": results, "usage": {"total_tokens": 100}})(body, request)


def corpus():
    """For each topic, keyword recall puts a decoy first and the answer second."""
    return {
        f"{kind}{n}": text
        for n in range(TOPICS)
        for kind, text in (("decoy", f"t{n} t{n}"), ("answer", f"t{n} answer <b>"))
    }


@pytest.fixture
def evaluate(server, provider, reranker, tmp_path):
    provider.behaviour[reranker] = knows_the_answer
    rows = [f"t{n} <script>;answer{n}" for n in range(TOPICS)] + [f"nothing about t{n};" for n in range(10)]
    (tmp_path / "questions.csv").write_text("\n".join(["Question;Expected IDs", *rows]), "utf-8-sig")

    def run(*arguments, **options):
        return server.cli(
            "eval", tmp_path / "questions.csv", "--collection", run.name, "--reranker", reranker, *arguments, **options
        )

    run.name = server.collection([document(id_, text) for id_, text in corpus().items()], embedder="none")
    return run


def test_the_table_has_the_right_figures(evaluate, provider, reranker, tmp_path):
    price = json.dumps(provider.settings(reranker, price_per_million_tokens=2))
    result = evaluate("--json", "--report", tmp_path / "report.html", env={f"SHORTLIST_RERANKERS__{reranker}": price})
    keyword, fused, reranked = json.loads(result.stdout)["rows"]
    second_place = 1 / math.log2(3)
    assert [keyword[name] for name in ("recall_at_5", "mrr_at_10", "ndcg_at_10")] == pytest.approx(
        [1, 0.5, second_place]
    )
    assert fused["gain"] is None
    assert reranked["ndcg_at_10"] == 1
    assert reranked["gain"]["mean"] == pytest.approx(1 - second_place)
    assert reranked["tokens_per_query"] == 100
    assert reranked["cost_per_1000_queries"] == 0.2
    page = (tmp_path / "report.html").read_text()
    assert "helped most" in page
    assert "<svg" in page
    assert "<script>" not in page
    assert "<b>" not in page
    assert "http" not in page


def test_the_printed_settings_decline_what_has_no_answer_and_bind_no_other_reranker(evaluate, server, reranker):
    server.call(
        "UpdateCollection", name=evaluate.name, ranking={"min_rerank_score": 0.01, "skip_rerank_when_few": True}
    )
    run_cli(*shlex.split(evaluate("--precision", "0.99").stdout.splitlines()[-1])[1:])
    ranking = server.call("GetCollection", name=evaluate.name).collection.ranking
    assert not ranking.candidates
    assert ranking.rerankers["cohere"].min_rerank_score == 0.01
    assert ranking.skip_rerank_when_few
    assert ids(server.retrieve(evaluate.name, "t1 x", reranker=reranker)) == ["answer1"]
    assert ids(server.retrieve(evaluate.name, "nothing about t1", reranker=reranker)) == []
    assert ids(server.retrieve(evaluate.name, "nothing about t1"))


def test_advice_for_the_head_of_the_chain_replaces_the_threshold_that_it_had(evaluate, server, tmp_path):
    server.call("UpdateCollection", name=evaluate.name, ranking={"prior": 3})
    result = server.cli("eval", tmp_path / "questions.csv", "--collection", evaluate.name, "--json")
    [advice] = json.loads(result.stdout)["advice"]
    assert advice["ranking"]["candidates"] == 10
    assert "prior" in advice["ranking"]["rerankers"]["cohere"]


@pytest.mark.parametrize("embedder_name", ["none", "mock"])
@pytest.mark.parametrize("scale", ["cohere", "logit", "raw"])
def test_the_replay_ranks_as_the_service_does(server, provider, embedder_name, scale):
    async def by_length(body, request):
        """On the logit scale, scores so high that their probabilities are all 1."""
        values = [len(text) % 13 / 13 + 40 * (scale == "logit") for text in body["documents"]]
        return await mock.scoring(*values)(body, request)

    chance, words = random.Random(1), [f"w{n}" for n in range(30)]
    texts = [" ".join(chance.choices(words, k=chance.randint(2, 20))) for _ in range(90)]
    documents = [document(str(n), text, {"tier": n % 3}) for n, text in enumerate(texts)]
    tailored = {
        "boosts": {"values": [{"field": "tier", "value": "1", "weight": 1}]},
        "synonyms": [{"terms": ["w7", "w9"]}],
    }
    name = server.collection(documents, embedder=embedder_name, ranking=tailored if scale == "cohere" else None)
    prober = Prober(server, Plan(Path(), name))
    channels = ["keyword"] if embedder_name == "none" else ["keyword", "dense"]
    fusions = [Fusion(), Fusion("margin", weights={"dense": 2}), Fusion("min_max", weights={"keyword": 0})]
    fusions.append(Fusion("rrf", 2, by_lead=True, dense_spread=0.1))
    with patch.dict(provider.behaviour, {scale: by_length}):
        for query, fusion, prior in product(["w1 w2", "w7 unknown"], fusions, [0, 1, 15]):
            question = Question("q", query, {})
            found = prober.recalled(question, channels)
            passages = prober.passages(sweep.pool(found.recalled, found.boosts, fusion, 15))
            gloss = Glosser(query, [Thesaurus((("w7", "w9"),) if scale == "cohere" else (), "")]).gloss
            texts = {id_: gloss(passage).whole for id_, passage in passages.items()}
            scored = prober.rerank(question, texts, scale, cached=False)
            judgements = {each.id: Judgement(each.rerank_score, each.rerank_logit) for each in scored.results}
            [replayed] = sweep.replay(
                sweep.Replayable(found.recalled, judgements, (), found.boosts), fusion, [15], [prior]
            )
            settings = {"fusion": fusion_message(fusion), "candidates": 15, "prior": prior, "reranker": scale}
            assert ids(prober.retrieve(question, **settings)) == replayed[:10]


def test_the_textbook_figure_is_from_the_held_out_questions():
    def question(first):
        recalled = [Recalled("keyword", 0, [("a", 2.0), ("b", 1.0)])]
        return sweep.Replayable(recalled, {id_: Judgement(0.5, 50.0 * (id_ == first)) for id_ in "ab"}, (), {})

    grader = Grader([Question(id_, "", {"a": 1}) for id_ in ("tuning", "held out")])
    scored = {"tuning": question("b"), "held out": question("a")}
    assert sweep.sweep(scored, (["tuning"], ["held out"]), Fusion(), 0, {}, 20, grader).textbook_ndcg == 1


def test_an_llm_gets_advice_and_one_that_cannot_is_told_why_at_once(server, provider, tmp_path):
    name = server.collection([document(f"d{n}", f"common t{n}") for n in range(40)], embedder="none")
    (tmp_path / "q.csv").write_text("question,expected\n" + "".join(f"common t{n},d{n}\n" for n in range(12)))
    server.call("UpdateCollection", name=name, ranking={"candidates": 10})
    provider.calls["ten-at-once"].clear()
    rerankers = ["--reranker", "llm", "--reranker", "ten-at-once"]
    result = server.cli("eval", tmp_path / "q.csv", "--collection", name, "--json", *rerankers)
    assert [advice["reranker"] for advice in json.loads(result.stdout)["advice"]] == ["llm"]
    assert "no advice for ten-at-once: the sweep needs 40 passages" in result.stderr
    # One to warm up, one for each question, and one for the sweep.
    assert len(provider.calls["ten-at-once"]) == 14


@pytest.mark.parametrize(
    "lines",
    [
        ["q Q0 low 1 -3.5 run", "q Q0 high 3 1e1 run", "q Q0 middle 2 9 run"],
        ["query-id\tcorpus-id\tRank", "q\tlow\t10", "q\thigh\t1", "q\tmiddle\t2"],
        ["q q0 low 3", "q q0 high 1", "q q0 middle 2"],
        ["q Q0 low 3 0 run", "q Q0 high 1 0 run", "q Q0 middle 2 0 run"],
        ["q high", "q middle", "q low"],
    ],
)
def test_ready_made_lists_are_ordered_by_score_then_rank_then_line(tmp_path, lines):
    (tmp_path / "run").write_text("\n".join(lines))
    assert read_lists(tmp_path / "run", print) == {"q": ["high", "middle", "low"]}


def test_a_degraded_call_is_never_counted_as_reranked_and_fails_the_floor(evaluate, provider, reranker):
    assert evaluate("--max-depth", "0", "--min-ndcg", "0.99").returncode == 0
    provider.behaviour[reranker] = mock.in_turn(*[knows_the_answer] * 11, mock.reply("", 400))
    result = evaluate("--json", "--max-depth", "0", "--min-ndcg", "0.5", check=False)
    row = json.loads(result.stdout)["rows"][-1]
    assert row["questions"] == 10
    assert row["degraded"] == 30
    assert row["ndcg_at_10"] == 1
    assert result.returncode == 1


def test_a_beir_folder_with_and_without_ready_made_lists(server, provider, reranker, tmp_path):
    provider.behaviour[reranker] = knows_the_answer
    (tmp_path / "qrels").mkdir()
    files = {
        "corpus.jsonl": [json.dumps({"_id": id_, "title": "", "text": text}) for id_, text in corpus().items()],
        "queries.jsonl": [json.dumps({"_id": f"q{n}", "text": f"t{n}"}) for n in range(TOPICS)],
        "qrels/test.tsv": ["query-id\tcorpus-id\tscore", "q0\tdecoy0\t0", *(f"q{n}\tanswer{n}\t2" for n in range(5))],
        "run.txt": [f"q{n} Q0 {id_} 1 1.0 run" for n in range(5) for id_ in (f"decoy{n}", "decoy9", f"answer{n}")],
    }
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines))
    collections = server.call("ListCollections")
    whole = json.loads(server.cli("eval", tmp_path, "--reranker", reranker, "--json").stdout)
    assert whole["questions"] == 5
    assert [row["system"] for row in whole["rows"]] == ["keyword", "dense", "fused", f"rerank {reranker}"]
    assert server.call("ListCollections") == collections
    listed = json.loads(
        server.cli("eval", tmp_path, "--reranker", reranker, "--json", "--lists", tmp_path / "run.txt").stdout
    )
    assert [row["ndcg_at_10"] for row in listed["rows"]] == [0.5, 1]


def test_a_bad_question_stops_the_run_with_its_line(tmp_path):
    (tmp_path / "q.jsonl").write_text('{"query": "a", "expected": ["a"]}\n{"query": "b"}\n')
    assert (
        "q.jsonl:2: it has no 'expected'"
        in run_cli("eval", tmp_path / "q.jsonl", "--collection", "c", check=False).stderr
    )


def test_an_expected_answer_may_be_a_source_or_a_phrase_in_it_and_misses_are_listed(server, tmp_path):
    texts = {"a1": "Trips are paid", "a2": "Hotels: paid, in TEN days", "b1": "Lost laptop", "b2": "Lost badge"}
    name = server.collection(
        [document(id_, text, source=f"docs/{id_[0]}.md") for id_, text in texts.items()], embedder="none"
    )
    questions = tmp_path / "questions.csv"
    questions.write_text("Question,Source,Phrase\nhotels,a.md,paid in ten days\nlost,docs/b.md,\ntrips,b.md,\ntea,,\n")
    report = tmp_path / "report.html"
    found = json.loads(server.cli("eval", questions, "--collection", name, "--json", "--report", report).stdout)
    assert found["rows"][-1]["ndcg_at_10"] == pytest.approx(2 / 3)
    assert found["missed"] == [{"question": "trips", "expected": ["b.md"], "first": "Trips are paid"}]
    assert "Trips are paid" in report.read_text().partition("no expected answer")[2]
