"""The local models against their peers, and against the arithmetic that they cannot avoid."""

import json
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
from tests.benchmarks.harness import cold_server, ndcg, passages, peers, queries, questions, share_reranked, timed
from tests.support.server import ids, run_cli
from tests.support.tables import print_table

_LENGTHS = {"short": "scale-msmarco", "medium": "squad-dev", "long": "scifact"}
_ROUNDS = {20: 5, 100: 1}


def rerank(data):
    rows, chance, peak = [], random.Random(0), _peak_rates()
    with cold_server() as server, peers() as peer:
        for (name, settings), (length, folder) in product(BUILT_IN_RERANKERS.items(), _LENGTHS.items()):
            model, texts, asked = settings["model"], list(passages(data / folder).values()), queries(data / folder)
            floor = _floor(model, *peak)
            server.rerank("warm up", texts[:20], reranker=name)
            for function in ("sentence_transformers_rerank", "stock_onnx_rerank"):
                peer(function, model, "warm up", texts[:4])
            for count, rounds in _ROUNDS.items():
                times, responses, agreement = [], [], []
                for _ in range(rounds):
                    query, batch = chance.choice(asked), chance.sample(texts, count)
                    ours, response = timed(server.rerank, query, batch, reranker=name)
                    theirs, reference = peer("sentence_transformers_rerank", model, query, batch)
                    times.append((ours, theirs, peer("stock_onnx_rerank", model, query, batch)[0], floor(query, batch)))
                    by_index = sorted(response.results, key=lambda each: each.index)
                    agreement.append(spearmanr([each.rerank_score for each in by_index], reference).statistic)
                    responses.append(response)
                ours, theirs, stock, least = np.mean(times, axis=0)
                rows.append(
                    {
                        "model": name,
                        "passages": f"{count} {length}",
                        "ms": ours * 1000,
                        "reranked": share_reranked(responses),
                        "× sentence-transformers": theirs / ours,
                        "× stock int8 ONNX": stock / ours,
                        "floor / ms": least / ours,
                        "rank agreement": fmean(agreement),
                    }
                )
    means = {key: geometric_mean(row[key] for row in rows) for key in list(rows[0])[4:]}
    print_table([*rows, dict.fromkeys(rows[0], "") | {"model": "geometric mean"} | means])
    print(f"The floor is at {peak[0] / 1e9:.0f} int8 GOPS and {peak[1] / 1e9:.0f} float32 GFLOPS a core.\n")


def ingest(data):
    rows = []
    with peers() as peer:
        for (name, settings), folder in product(BUILT_IN_EMBEDDERS.items(), ("scale-msmarco", "squad-dev")):
            texts = list(passages(data / folder).values())[:2_000]
            peer("sentence_transformers_encode", settings["model"], texts[:32])
            with tempfile.TemporaryDirectory() as scratch:
                file = Path(scratch, "corpus.jsonl")
                file.write_text("".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts)))
                ours, _ = timed(run_cli, "ingest", "c", file, "--embedder", name, "--data-dir", f"{scratch}/data")
            theirs, _ = peer("sentence_transformers_encode", settings["model"], texts)
            rates = {"whole command, passages/s": len(texts) / ours, "encode alone": len(texts) / theirs}
            rows.append({"model": name, "passages": f"2,000 of {folder}", **rates, "×": theirs / ours})
    print_table(rows)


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
