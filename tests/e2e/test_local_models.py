"""The real models, downloaded on the first run."""

import json
import math
import os
import re
import shutil
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from shortlist.models.built_in import BUILT_IN_EMBEDDERS, BUILT_IN_RERANKERS
from shortlist.models.local.checkpoint import fetch
from shortlist.models.local.conversion import converted_folder
from shortlist.models.local.embedder import LocalEmbedder
from shortlist.models.local.encoder import Encoder
from shortlist.models.local.workers import Workers
from shortlist.models.settings import LocalEmbedderSettings
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.v1 import retrieval_pb2
from shortlist.v1.ranking_pb2 import READING_EXCERPT, READING_WHOLE
from shortlist.values.errors import SetupError
from shortlist.values.vectors import unit_length
from tests.support.damage import DAMAGES
from tests.support.server import Server, document, ids, reasons, refusal, run_cli, scores

RECORDED = json.loads((Path(__file__).parents[1] / "data/sentence_transformers.json").read_text())
TINY = Path(__file__).parents[1] / "data/models"
QUERIES, TEXTS = RECORDED["queries"], RECORDED["texts"]
ANYONE = Caller("", NO_DEADLINE)
POOLINGS = {
    "cls": {"pooling_mode_cls_token": True},
    "max": {"pooling_mode": "max"},
    "mean": {"pooling_mode_mean_tokens": True, "include_prompt": False},
}


def model_folder(folder, **files):
    """The English embedder, with some of its settings files replaced."""
    source = fetch(BUILT_IN_EMBEDDERS["english"]["model"])
    (folder / "1_Pooling").mkdir(parents=True)
    for file in source.rglob("*.*"):
        name = file.relative_to(source).as_posix()
        if name in files:
            (folder / name).write_text(json.dumps(files[name]))
        else:
            (folder / name).symlink_to(file)
    return str(folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    # sentence-transformers reads only the first window of a long text.
    exact = {"precision": "float32", "max_windows": 1}
    config = {
        "cache": {"enabled": False},
        "rerankers": {f"{name}-exact": settings | exact for name, settings in BUILT_IN_RERANKERS.items()},
        "embedders": {f"{name}-exact": settings | exact for name, settings in BUILT_IN_EMBEDDERS.items()},
    }
    for tiny in TINY.iterdir():
        section = "embedders" if tiny.name.endswith("embedder") else "rerankers"
        config[section][tiny.name] = {"kind": "local", "model": str(tiny)} | exact
    with Server(folder, config) as running:
        yield running


def cosines(running, embedder):
    name = running.collection([document(str(n), text) for n, text in enumerate(TEXTS)], embedder=embedder)
    responses = [running.retrieve(name, query, channels=["dense"], reranker="noop", top_k=10) for query in QUERIES]
    return [hit.recall[0].score for each in responses for hit in sorted(each.hits, key=lambda hit: hit.id)]


def logits(running, reranker):
    responses = [running.rerank(query, TEXTS, reranker=reranker) for query in QUERIES]
    found = [each.rerank_score for response in responses for each in sorted(response.results, key=lambda r: r.index)]
    return [math.log(score / (1 - score)) for score in found]


def recorded(key):
    return [value for row in RECORDED[key] for value in row]


@pytest.mark.parametrize("name", ["english", "multilingual"])
def test_float32_equals_sentence_transformers(models, name):
    assert logits(models, f"{name}-exact") == pytest.approx(recorded(f"logits/{name}"), abs=1e-3)
    assert cosines(models, f"{name}-exact") == pytest.approx(recorded(f"cosines/{name}"), abs=1e-3)


@pytest.mark.parametrize("name", ["granite-english", "granite-multilingual"])
def test_granite_equals_sentence_transformers_and_int8_is_close(models, name):
    def vectors(embedder):
        collection = models.collection([document(str(n), text) for n, text in enumerate(TEXTS)], embedder=embedder)
        return np.array(
            [row.vector for part in models.call("ExportCollection", name=collection) for row in part.documents]
        )

    # sentence-transformers reads all of the last text, which is longer than the window here.
    expected = np.reshape(recorded(f"cosines/{name}"), (2, -1))[:, :-1]
    assert np.reshape(cosines(models, f"{name}-exact"), (2, -1))[:, :-1] == pytest.approx(expected, abs=1e-3)
    assert (vectors(name) * vectors(f"{name}-exact")).sum(axis=1).mean() > 0.997


@pytest.mark.parametrize("name", ["modernbert-modules", "modernbert-shards", "mpnet"])
def test_each_kind_of_reranker_equals_sentence_transformers(models, name):
    assert logits(models, name) == pytest.approx(recorded(f"logits/{name}"), abs=1e-3)


def test_an_embedder_s_head_is_applied_after_pooling(models):
    assert cosines(models, "mpnet-embedder") == pytest.approx(recorded("cosines/mpnet-embedder"), abs=1e-3)


def test_a_missing_shard_is_named(tmp_path):
    folder = shutil.copytree(TINY / "modernbert-shards", tmp_path / "model")
    shard = max(folder.glob("model-*.safetensors"))
    shard.unlink()
    with pytest.raises(SetupError, match=f"has no {shard.name}"):
        fetch(str(folder))


@pytest.mark.parametrize("name", ["english", "multilingual"])
def test_int8_stays_close_on_texts_that_fit_one_window(models, name):
    for found, key, tolerance in ((logits(models, name), "logits", 0.8), (cosines(models, name), "cosines", 0.05)):
        errors = [abs(ours - theirs) for ours, theirs in zip(found, recorded(f"{key}/{name}"), strict=True)]
        assert max(error for at, error in enumerate(errors) if (at + 1) % len(TEXTS)) < tolerance


def test_a_folder_s_pooling_length_and_prefixes_are_honoured(start_server, tmp_path):
    shared = {
        "sentence_bert_config.json": {"max_seq_length": 24},
        "config_sentence_transformers.json": {"prompts": {"query": "query: ", "document": "passage: "}},
    }
    embedders = {
        name: {"kind": "local", "precision": "float32"}
        | {"model": model_folder(tmp_path / name, **shared, **{"1_Pooling/config.json": pooling})}
        for name, pooling in POOLINGS.items()
    }
    running = start_server({"embedders": embedders, "local": {"cache_dir": str(tmp_path / "cache")}})
    for name in POOLINGS:
        assert cosines(running, name) == pytest.approx(recorded(f"cosines/{name}"), abs=1e-3), name


@pytest.mark.parametrize(
    ("section", "files", "cause"),
    [
        ("EMBEDDERS", {"config.json": {"model_type": "qwen3"}}, "only BERT, XLM-R, MPNet and ModernBERT"),
        ("EMBEDDERS", {"1_Pooling/config.json": {"pooling_mode_lasttoken": True}}, "pools by 'lasttoken'"),
        ("RERANKERS", {}, "not a cross-encoder"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_the_cause(tmp_path, section, files, cause):
    env = {f"SHORTLIST_{section}__X": json.dumps({"kind": "local", "model": model_folder(tmp_path / "model", **files)})}
    assert cause in run_cli("collections", "create", "c", "--data-dir", tmp_path / "data", env=env, check=False).stderr


def test_a_score_does_not_depend_on_the_other_documents(models):
    alone = scores(models.rerank(QUERIES[0], TEXTS[:1]))
    assert alone == [each.rerank_score for each in models.rerank(QUERIES[0], TEXTS).results if each.index == 0]
    assert 0.5 < alone[0] < 1


@pytest.mark.parametrize(
    ("reranker", "query", "filler", "answer"),
    [
        (
            "english",
            "How many photos to renew a passport?",
            "The weather stayed mild all week. ",
            "Passport renewal needs two photos.",
        ),
        ("multilingual", "护照续签需要几张照片？", "这一周的天气一直很温和。", "护照续签需要两张照片。"),
    ],
    ids=["english", "chinese"],
)
def test_an_answer_in_the_last_sentence_counts_at_bounded_cost(models, reranker, query, filler, answer):
    response = models.rerank(query, [filler * 100, filler * 100 + answer, filler * 20_000 + answer], reranker=reranker)
    assert ids(response)[-1] == "0"
    assert scores(response)[1] > 10 * scores(response)[2]
    assert response.rerank_report.clipped_ids == ["2"]
    assert response.usage.rerank_tokens < 3 * 4 * 512


def test_as_many_as_fit_the_deadline_are_scored_and_the_rest_follow(models):
    texts = [f"Passage {n}. " + TEXTS[-1] for n in range(300)]
    models.rerank("refund", texts[:2], reranker="english")
    response = models.rerank("refund", texts, reranker="english", reading="READING_WHOLE", timeout=1)
    depth = response.rerank_report.scored
    assert response.reranker == "english"
    assert reasons(response) == ["deadline"]
    assert 0 < depth < 300
    assert ids(response)[depth:] == [str(n) for n in range(depth, 300)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_overload_sheds_reranking_but_answers_everyone_in_bounded_memory(models):
    def resident_mb():
        return int(Path(f"/proc/{models.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

    documents = [{"text": f"{n} {TEXTS[-1]}"} for n in range(300)]
    request = retrieval_pb2.RerankRequest(query="refund", documents=documents, reranker="english")
    models.rerank("refund", TEXTS, reranker="english")
    before = resident_mb()
    for _ in range(2):
        responses = [call.result() for call in [models.retrieval.Rerank.future(request, timeout=1.5) for _ in range(8)]]
        assert {len(each.results) for each in responses} == {300}
        assert {each.reranker for each in responses} == {"english", "noop"}
        assert {reason for each in responses for reason in reasons(each)} <= {"deadline", "overloaded"}
    assert resident_mb() - before < 200


def test_a_loaded_model_works_offline_and_a_loading_one_degrades(models, start_server):
    models.rerank("q", ["a"])
    running = start_server(
        {"rerankers": {"absent": {"kind": "local", "model": "nobody/nothing"}}}, {"HF_HUB_OFFLINE": "1"}
    )
    running.call("ListCollections")
    assert reasons(running.rerank("q", ["a"], timeout=0.15)) == ["loading"]
    assert running.rerank("q", ["a"]).reranker == "multilingual"
    absent = running.rerank("q", ["a"], reranker="absent")
    assert reasons(absent) == ["unavailable"]
    assert "cannot download nobody/nothing" in absent.degradations[0].detail


def test_the_language_picks_the_models(models):
    documents = [document(str(n), text) for n, text in enumerate(TEXTS)]
    for language, query, reranker, best in (
        ("en-GB", QUERIES[0], "english", "0"),
        ("", QUERIES[1], "multilingual", "3"),
    ):
        name = models.collection(documents, language=language)
        response = models.retrieve(name, query)
        assert response.reranker == reranker
        assert models.call("GetCollection", name=name).collection.embedder == f"granite-{reranker}"
        assert best in ids(response)[:2]
        assert reasons(response) == []
        assert refusal(models.upsert, name, [document("x", vector=[1, 0])])[1] == "documents[0].vector"


class TestExcerpts:
    FILLER = "The weather stayed mild all week. "
    ANSWER = "Passport renewal needs two photos."
    QUERY = "How many photos to renew a passport?"

    @pytest.fixture(scope="class")
    @classmethod
    def handbook(cls, models):
        texts = {"answer": f"{cls.FILLER * 30}{cls.ANSWER} {cls.FILLER * 10}", "short": "Photos of the party."}
        texts |= {
            "unrelated": cls.FILLER * 20,
            "chinese": "护照续签需要两张 photos。" + "这一周的天气一直很温和。" * 20,
        }
        return models.collection([document(id_, text, title="Guide") for id_, text in texts.items()], language="en")

    def test_retrieve_reads_excerpts_only_where_words_guide_it(self, models, handbook):
        by_default = models.retrieve(handbook, self.QUERY)
        whole = models.retrieve(handbook, self.QUERY, reading="READING_WHOLE")
        assert ids(by_default)[0] == "answer"
        assert by_default.rerank_report.scored == 4
        assert by_default.rerank_report.reading == READING_EXCERPT
        assert by_default.rerank_report.clipped_ids == ["answer"]
        assert reasons(by_default) == []
        assert whole.rerank_report.reading == READING_WHOLE
        assert whole.rerank_report.clipped_ids == []
        assert whole.usage.rerank_tokens - by_default.usage.rerank_tokens > 150

    def test_a_hit_has_its_whole_text_and_on_request_its_offsets(self, models, handbook):
        assert not models.retrieve(handbook, self.QUERY).hits[0].excerpt
        hits = {hit.id: hit for hit in models.retrieve(handbook, self.QUERY, excerpt_offsets=True).hits}
        [span] = hits["answer"].excerpt
        assert self.ANSWER in hits["answer"].text[span.start : span.end]
        assert span.end - span.start < len(hits["answer"].text) / 3
        assert not hits["unrelated"].excerpt

    def test_rerank_is_exact_unless_excerpts_let_it_score_more_in_time(self, models):
        texts = [f"Page {n}\n{self.FILLER * 30}{self.ANSWER * (n == 11)} Photos. {self.FILLER * 30}" for n in range(12)]
        exact = models.rerank(self.QUERY, texts, reranker="english", timeout=60)
        assert exact.rerank_report.reading == READING_WHOLE
        assert reasons(exact) == []
        hurried = models.rerank(
            self.QUERY, texts, reranker="english", timeout=exact.timings.rerank.ToNanoseconds() / 2e9
        )
        assert hurried.rerank_report.reading == READING_EXCERPT
        assert set(reasons(hurried)) == {"deadline"}


def test_the_demo_shows_reranking_and_an_outage():
    before, after, down = run_cli("demo").stdout.split("\n1. ")[1].split("\n\n")[:3]
    assert "not reranked" in before
    assert re.match(r"1 .* 0\.[5-9]\d\d .*travel-claims", after.splitlines()[4])
    assert "degraded: rerank hosted" in down


@pytest.mark.parametrize(
    ("file", "damage"), [("graph.onnx", "zeroed"), ("words.npy", "emptied"), ("head.onnx", "missing")]
)
def test_a_damaged_conversion_is_made_again(tmp_path, file, damage):
    arguments = (BUILT_IN_RERANKERS["english"]["model"], "rerank", "int8", tmp_path)
    converted = converted_folder(*arguments) / file
    whole = converted.read_bytes()
    DAMAGES[damage](converted)
    assert (converted_folder(*arguments) / file).read_bytes() == whole


class TestSentenceTransformersSettings:
    @pytest.fixture
    async def embedder_with(self, tmp_path):
        workers, numbers = Workers(1), count()

        def make(usage, modules=None, **settings):
            files = {"config_sentence_transformers.json": usage} | ({"modules.json": modules} if modules else {})
            model = model_folder(tmp_path / str(next(numbers)), **files)
            return LocalEmbedder(LocalEmbedderSettings(model=model, **settings), workers, tmp_path / "cache")

        yield make
        workers.close()

    async def test_truncate_dim_and_the_default_prompt_are_honoured(self, embedder_with):
        prompted = embedder_with({"prompts": {"any": "Find: "}, "default_prompt_name": "any", "truncate_dim": 128})
        [whole] = (await embedder_with({}).embed_query("Find: refunds", ANYONE)).vectors
        for made in (await prompted.embed_query("refunds", ANYONE), await prompted.embed_passages(["refunds"], ANYONE)):
            assert made.vectors[0] == pytest.approx(unit_length(whole[:128]), abs=1e-6)

    async def test_settings_can_set_both_aside(self, embedder_with):
        usage = {"prompts": {"any": "Find: "}, "default_prompt_name": "any", "truncate_dim": 128}
        as_before = embedder_with(usage, dimensions=384, query_prefix="", passage_prefix="")
        [whole] = (await embedder_with({}).embed_query("refunds", ANYONE)).vectors
        assert (await as_before.embed_passages(["refunds"], ANYONE)).vectors[0] == pytest.approx(whole, abs=1e-6)

    async def test_a_dot_product_is_refused_unless_it_is_the_cosine(self, embedder_with):
        dot = {"similarity_fn_name": "dot"}
        unnormalized = [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]
        embedder_with(dot)
        embedder_with(dot, unnormalized, similarity="cosine")
        with pytest.raises(SetupError, match="compares its vectors by dot"):
            embedder_with(dot, unnormalized)


async def test_a_model_with_a_very_long_window_reads_it_in_parts(tmp_path, monkeypatch):
    """The English embedder, with its positions repeated to 8,192."""
    source = fetch(BUILT_IN_EMBEDDERS["english"]["model"])
    config = json.loads((source / "config.json").read_text()) | {"max_position_embeddings": 8_192}
    model = Path(
        model_folder(
            tmp_path / "model", **{"config.json": config, "sentence_bert_config.json": {"max_seq_length": 8_192}}
        )
    )
    weights, positions = load_file(source / "model.safetensors"), "embeddings.position_embeddings.weight"
    (model / "model.safetensors").unlink()
    save_file(weights | {positions: np.tile(weights[positions], (16, 1))}, model / "model.safetensors")
    lengths, states = [], Encoder.states
    monkeypatch.setattr(Encoder, "states", lambda self, tokens: lengths.append(len(tokens)) or states(self, tokens))
    with closing(Workers(1)) as workers:
        await LocalEmbedder(LocalEmbedderSettings(model=str(model)), workers, tmp_path).embed_passages(
            ["word " * 8_000], ANYONE
        )
    assert max(lengths) <= 1_024
    # The first is the trial that a model gets when it is loaded.
    assert sum(lengths[1:]) == 8_000


def test_an_answer_is_found_in_the_middle_of_the_largest_text(models):
    filler = "The canteen is closed on Sundays. " * 60_000
    texts = [filler * 2, f"{filler}Refunds reach your account within five working days. {filler}"]
    response = models.rerank("How long do refunds take?", texts, reranker="english")
    assert ids(response) == ["1", "0"]
    assert scores(response)[0] > 100 * scores(response)[1]
    assert response.rerank_report.clipped_ids == ["0", "1"]
