"""The local models against their peers, and against the arithmetic that they cannot avoid."""

import json
import os
import random
import tempfile
from itertools import product
from pathlib import Path
from statistics import fmean, geometric_mean, median

import numpy as np
import onnxruntime
from loky import cpu_count
from onnx import TensorProto, helper, numpy_helper
from scipy.stats import spearmanr
from tokenizers import Tokenizer

from shortlist.models.built_in import BUILT_IN_EMBEDDERS, BUILT_IN_RERANKERS
from shortlist.models.local.checkpoint import TOKENIZER, fetch
from shortlist.values.collections import default_embedder
from tests.benchmarks.harness import cold_server, ndcg, passages, peers, queries, questions, share_reranked, timed
from tests.support.server import ids, run_cli
from tests.support.tables import print_table

_LENGTHS = {"short": "scale-msmarco", "medium": "squad-dev", "long": "scifact"}
_ROUNDS = 5
_INGESTED = 1_000
# The faster of these counts as OpenVINO's best.
_OPENVINO_WEIGHTS = ("default", "int8")


def rerank(data):
    rows, chance, peak = [], random.Random(0), _peak_rates()
    with cold_server() as server, peers() as peer:
        for (name, settings), (length, folder) in product(BUILT_IN_RERANKERS.items(), _LENGTHS.items()):
            model, texts, asked = settings["model"], list(passages(data / folder).values()), queries(data / folder)
            floor, times, responses, agreement, peer_agreement = _floor(model, *peak), [], [], [], []
            for _ in range(1 + _ROUNDS):
                query, batch = chance.choice(asked), chance.sample(texts, 20)
                ours, response = timed(server.rerank, query, batch, reranker=name)
                theirs, reference = peer("sentence_transformers_rerank", model, query, batch)
                streams = [peer("openvino", model, weights, query, batch) for weights in _OPENVINO_WEIGHTS]
                peer_agreement.append(spearmanr(streams[0][1], reference).statistic)
                times.append((ours, theirs, floor(query, batch), *(seconds for seconds, _ in streams)))
                by_index = sorted(response.results, key=lambda each: each.index)
                agreement.append(spearmanr([each.rerank_score for each in by_index], reference).statistic)
                responses.append(response)
            # A wrongly converted peer would not count. In bfloat16, a right one still shuffles close scores.
            assert fmean(peer_agreement) > 0.8
            ours, theirs, least, *streams = np.mean(times[1:], axis=0)
            rows.append(
                {
                    "model": name,
                    "passages": length,
                    "ms": ours * 1000,
                    "reranked": share_reranked(responses),
                    "× OpenVINO": min(streams) / ours,
                    "× sentence-transformers": theirs / ours,
                    "floor / ms": least / ours,
                    "rank agreement": fmean(agreement),
                }
            )
    means = {key: geometric_mean(row[key] for row in rows) for key in list(rows[0])[4:]}
    print_table([*rows, dict.fromkeys(rows[0], "") | {"model": "geometric mean"} | means])
    print(f"The floor is at {peak[0] / 1e9:.0f} int8 GOPS and {peak[1] / 1e9:.0f} float32 GFLOPS a core.\n")


def ingest(data):
    """With BASELINE set to another checkout, also its command, with its own default embedder for that language."""
    rows = []
    with peers() as peer:
        for language, folder in product(("", "en"), ("scale-msmarco", "squad-dev")):
            name, texts = default_embedder(language), list(passages(data / folder).values())[:_INGESTED]
            model = BUILT_IN_EMBEDDERS[name]["model"]
            ours = _time_ingest(texts, language)
            calls = [
                ("sentence_transformers_encode", model),
                *(("openvino", model, it, "") for it in _OPENVINO_WEIGHTS),
            ]
            theirs, *streams = ([peer(*call, part)[0] for part in (texts[:32], texts)][1] for call in calls)
            row = {"model": name, "passages": folder, "passages/s": len(texts) / ours}
            row |= {"× OpenVINO": min(streams) / ours, "× sentence-transformers": theirs / ours}
            if baseline := os.environ.get("BASELINE"):
                row["× baseline"] = _time_ingest(texts, language, {"PYTHONPATH": f"{baseline}/service"}) / ours
            rows.append(row)
    print_table(rows)


def _time_ingest(texts, language, env=None):
    """The whole command, once its model has been converted."""
    with tempfile.TemporaryDirectory() as scratch:
        file, seconds = Path(scratch, "corpus.jsonl"), []
        for name, part in (("first", texts[:1]), ("second", texts)):
            file.write_text("".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(part)))
            arguments = ["ingest", name, file, "--language", language, "--data-dir", f"{scratch}/{name}"]
            seconds.append(timed(run_cli, *arguments, env=env)[0])
    return seconds[-1]


def precision(data):
    """What int8 costs in quality, over the whole pipeline."""
    exact = {"precision": "float32"}
    config = {
        "embedders": {f"{name}-float32": each | exact for name, each in BUILT_IN_EMBEDDERS.items()},
        "rerankers": {f"{name}-float32": each | exact for name, each in BUILT_IN_RERANKERS.items()},
    }
    rows = []
    with cold_server(config) as server:
        for folder, name, count in (
            ("cranfield", "english", 225),
            ("squad-dev", "english", 150),
            ("xquad-zh", "multilingual", 150),
        ):
            asked, found = questions(data / folder, count), {}
            for label, models in (("int8", name), ("float32", f"{name}-float32")):
                server.cli(
                    "ingest", f"{folder}-{label}", data / folder / "corpus.jsonl", "--embedder", f"granite-{models}"
                )
                found[label] = ndcg(
                    asked,
                    [ids(server.retrieve(f"{folder}-{label}", each.text, top_k=10, reranker=models)) for each in asked],
                )
            figures = found | {"int8 loses": found["float32"] - found["int8"]}
            rows.append(
                {"set": folder, "models": name, "questions": count}
                | {key: f"{value:.4f}" for key, value in figures.items()}
            )
    print_table(rows)


def _peak_rates():
    """Operations a second on one core, of ONNX Runtime's bare int8 and float32 matrix products."""
    rates, options = [], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for operator, left, right, result in (
        ("MatMulInteger", np.uint8, np.int8, TensorProto.INT32),
        ("MatMul", np.float32, np.float32, TensorProto.FLOAT),
    ):
        rows = np.ones((192, 384), left)
        graph = helper.make_graph(
            [helper.make_node(operator, ["a", "b"], ["c"])],
            "product",
            [helper.make_tensor_value_info("a", helper.np_dtype_to_tensor_dtype(rows.dtype), rows.shape)],
            [helper.make_tensor_value_info("c", result, None)],
            [numpy_helper.from_array(np.ones((384, 1536), right), "b")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        rates.append(2 * 192 * 384 * 1536 / median(timed(session.run, None, {"a": rows})[0] for _ in range(300)))
    return rates


def _floor(model, int8_rate, float_rate):
    """Seconds for the matrix products of all layers but the last, on every core, for one window a pair."""
    folder = fetch(model)
    tokenizer, config = (
        Tokenizer.from_file(str(folder / TOKENIZER)).compile(),
        json.loads((folder / "config.json").read_text()),
    )
    hidden, layers = config["hidden_size"], config["num_hidden_layers"] - 1
    weights = 4 * hidden * hidden + 2 * hidden * config["intermediate_size"]

    def seconds(query, texts):
        lengths = [min(len(tokenizer.encode((query, text))), 512) for text in texts]
        return (
            sum(2 * n * weights / int8_rate + 4 * n * n * hidden / float_rate for n in lengths) * layers / cpu_count()
        )

    return seconds
