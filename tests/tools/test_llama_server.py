"""The `cohere` and `tei` dialects against a real llama.cpp server. Its scores are not quite the model's."""

import json
import math

import gguf
import httpx
import pytest
from safetensors.numpy import load_file

from shortlist.models.built_in import BUILT_IN_RERANKERS
from shortlist.models.local.checkpoint import fetch
from tests.support.programs import answers, conda, free_port, serving
from tests.support.server import Server, ids, reasons, run_cli, scores


def write_gguf(folder, target):
    config = json.loads((folder / "config.json").read_text())
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    pieces = sorted(vocabulary, key=vocabulary.get)
    special = {piece for piece in pieces if piece.startswith("[") and piece.endswith("]")}
    writer = gguf.GGUFWriter(target, "bert")
    for add, value in (
        (writer.add_block_count, config["num_hidden_layers"]),
        (writer.add_context_length, config["max_position_embeddings"]),
        (writer.add_embedding_length, config["hidden_size"]),
        (writer.add_feed_forward_length, config["intermediate_size"]),
        (writer.add_head_count, config["num_attention_heads"]),
        (writer.add_layer_norm_eps, config["layer_norm_eps"]),
        (writer.add_causal_attention, False),
        (writer.add_tokenizer_model, "bert"),
        (writer.add_token_type_count, config["type_vocab_size"]),
        (
            writer.add_token_types,
            [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in pieces],
        ),
        # llama.cpp marks where a word starts, and BERT where it goes on.
        (writer.add_token_list, [each if each in special else f"▁{each}".replace("▁##", "") for each in pieces]),
        (writer.add_eos_token_id, vocabulary["[SEP]"]),
        (writer.add_add_eos_token, True),
        (writer.add_add_sep_token, False),
    ):
        add(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    head = {"pooler.dense": "cls", "classifier": "cls.output"}
    for name, tensor in load_file(folder / "model.safetensors").items():
        layer, _, part = name.removeprefix("bert.").rpartition(".")
        if part in ("weight", "bias"):
            writer.add_tensor(f"{head.get(layer) or names.get_name(layer)}.{part}", tensor)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()


@pytest.fixture(scope="module")
def with_llama(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("llama"), free_port()
    write_gguf(fetch(BUILT_IN_RERANKERS["english"]["model"]), folder / "model.gguf")
    program = conda("llama", "llama.cpp=*=cpu*") / "bin/llama-server"
    options = ["--rerank", "--offline", "--host", "127.0.0.1", "--port", port, "--ctx-size", 512, "--parallel", 1]
    url = f"http://127.0.0.1:{port}"
    rerankers = {
        "cohere": {"kind": "cohere", "url": f"{url}/v1/rerank", "scale": "logit", "timeout_ms": 30_000},
        "tei": {"kind": "tei", "url": f"{url}/rerank", "scale": "logit", "timeout_ms": 30_000},
        "unscaled": {"kind": "cohere", "url": f"{url}/v1/rerank"},
    }
    config = {"rerank": {"chain": []}, "defaults": {"embedder": "none"}, "rerankers": rerankers}
    with (
        serving(
            [program, "--model", folder / "model.gguf", *options],
            lambda: answers(f"{url}/health"),
            folder / "llama.log",
        ),
        Server(folder, config) as running,
    ):
        yield running


@pytest.mark.parametrize("dialect", ["cohere", "tei"])
def test_it_reranks_many_blank_and_over_long_texts(with_llama, dialect):
    texts = [f"Canteen menu number {n}." for n in range(40)] + [
        "",
        "The weather is mild. " * 400,
        "A refund takes five days.",
    ]
    response = with_llama.rerank("how long does a refund take", texts, reranker=dialect)
    assert response.reranker == dialect
    assert reasons(response) == []
    assert ids(response)[-1] == "40"
    direct = {"query": "how long does a refund take", "documents": [texts[0], texts[42]]}
    results = httpx.post(with_llama.config["rerankers"]["cohere"]["url"], json=direct, trust_env=False).json()[
        "results"
    ]
    expected = [
        1 / (1 + math.exp(-each["relevance_score"])) for each in sorted(results, key=lambda each: each["index"])
    ]
    by_id = dict(zip(ids(response), scores(response), strict=True))
    assert [by_id["0"], by_id["42"]] == pytest.approx(expected, rel=0.01)
    assert response.rerank_report.clipped_ids == ["41"]


def test_check_notices_its_logits(with_llama):
    report = run_cli("check", "--config", with_llama.config_file, check=False).stdout
    assert "look like logits" in report.split("FAILED  reranker unscaled")[1]
