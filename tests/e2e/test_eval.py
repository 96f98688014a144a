import json
import math
import shlex

import pytest

from tests.support import provider as mock
from tests.support.server import document, run_cli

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
    assert (fused["gain"], reranked["ndcg_at_10"], reranked["gain"]["mean"]) == (
        None,
        1,
        pytest.approx(1 - second_place),
    )
    assert (reranked["tokens_per_query"], reranked["cost_per_1000_queries"]) == (100, 0.2)
    page = (tmp_path / "report.html").read_text()
    assert ("helped most" in page, "<svg" in page, "<script>" in page, "<b>" in page, "http" in page) == (
        True,
        True,
        False,
        False,
        False,
    )


def test_the_printed_settings_can_be_applied_and_decline_what_has_no_answer(evaluate, server, reranker):
    command = shlex.split(evaluate("--precision", "0.99").stdout.splitlines()[-1])
    server.cli(*command[1:])
    ranking = server.call("GetCollection", name=evaluate.name).collection.ranking
    assert (ranking.candidates, 0.2 < ranking.min_rerank_score <= 0.9) == (10, True)
    assert json.loads(evaluate("--json", "--max-depth", "0").stdout)["rows"][-1]["ndcg_at_10"] == 1


def test_a_degraded_call_is_never_counted_as_reranked_and_fails_the_floor(evaluate, provider, reranker):
    assert evaluate("--max-depth", "0", "--min-ndcg", "0.99").returncode == 0
    provider.behaviour[reranker] = mock.in_turn(*[knows_the_answer] * 11, mock.reply("", 400))
    result = evaluate("--json", "--max-depth", "0", "--min-ndcg", "0.5", check=False)
    row = json.loads(result.stdout)["rows"][-1]
    assert (row["questions"], row["degraded"], row["ndcg_at_10"], result.returncode) == (10, 30, 1, 1)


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
    assert (whole["questions"], [row["system"] for row in whole["rows"]]) == (
        5,
        ["keyword", "dense", "fused", f"rerank {reranker}"],
    )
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
