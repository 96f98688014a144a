"""The peers, in an environment of their own. Reads a JSON call a line, and answers with its result and its duration."""

import json
import sys
import tempfile
import time
from functools import cache

import numpy as np


@cache
def cross_encoder(model):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(model)


def sentence_transformers_rerank(model, query, texts):
    return cross_encoder(model).predict([(query, text) for text in texts]).tolist()


@cache
def stock_onnx(model):
    import onnxruntime
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    network = AutoModelForSequenceClassification.from_pretrained(model).eval()
    sample = dict(tokenizer(["a", "b"], ["c d e", "f"], padding=True, return_tensors="pt"))
    names = [name for name in ("input_ids", "attention_mask", "token_type_ids") if name in sample]
    with tempfile.TemporaryDirectory() as folder:
        axes = {name: {0: "batch", 1: "tokens"} for name in names}
        inputs = tuple(sample[name] for name in names)
        torch.onnx.export(network, inputs, f"{folder}/float.onnx", input_names=names, dynamic_axes=axes, dynamo=False)
        quantize_dynamic(f"{folder}/float.onnx", f"{folder}/int8.onnx")
        return tokenizer, onnxruntime.InferenceSession(f"{folder}/int8.onnx")


def stock_onnx_rerank(model, query, texts):
    tokenizer, session = stock_onnx(model)
    scores = []
    # In batches of the size that sentence-transformers uses.
    for start in range(0, len(texts), 32):
        batch = texts[start : start + 32]
        encoded = tokenizer([query] * len(batch), batch, padding=True, truncation=True, return_tensors="np")
        scores += session.run(None, {each.name: encoded[each.name] for each in session.get_inputs()})[0][:, 0].tolist()
    return scores


@cache
def sentence_encoder(model):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model)


def sentence_transformers_encode(model, texts):
    return len(sentence_encoder(model).encode(texts))


STATE = {}


def lancedb_index(folder, texts, vectors_file):
    import lancedb
    import pyarrow

    vectors = np.load(vectors_file)
    columns = {
        "id": list(map(str, range(len(texts)))),
        "text": texts,
        "bucket": np.arange(len(texts)) % 10,
        "vector": pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
    }
    table = STATE["table"] = lancedb.connect(folder).create_table("passages", pyarrow.table(columns))
    table.create_index(metric="cosine", index_type="IVF_HNSW_SQ")
    table.create_fts_index("text")
    table.create_scalar_index("bucket")


def lancedb_search(queries, vectors, where, query_type, limit):
    found = []
    for query, vector in zip(queries, vectors, strict=True):
        table = STATE["table"]
        search = (
            table.search(query_type="hybrid").vector(vector).text(query)
            if query_type == "hybrid"
            else table.search(vector)
        )
        search = search.where(where, prefilter=True) if where else search
        found.append(search.distance_type("cosine").select(["id", "text"]).limit(limit).to_arrow()["id"].to_pylist())
    return found


def haystack_index(embedder, reranker, documents):
    from haystack import Document, Pipeline
    from haystack.components.joiners import DocumentJoiner
    from haystack.components.retrievers import InMemoryBM25Retriever, InMemoryEmbeddingRetriever
    from haystack.document_stores.in_memory import InMemoryDocumentStore
    from haystack_integrations.components.embedders.sentence_transformers import SentenceTransformersTextEmbedder
    from haystack_integrations.components.rankers.sentence_transformers import SentenceTransformersSimilarityRanker

    store = InMemoryDocumentStore()
    vectors = sentence_encoder(embedder).encode(list(documents.values()), normalize_embeddings=True).tolist()
    store.write_documents(
        [Document(id=id_, content=documents[id_], embedding=v) for id_, v in zip(documents, vectors, strict=True)]
    )
    pipeline = STATE["pipeline"] = Pipeline()
    pipeline.add_component("keyword", InMemoryBM25Retriever(store, top_k=50))
    pipeline.add_component("embed", SentenceTransformersTextEmbedder(model=embedder, progress_bar=False))
    pipeline.add_component("dense", InMemoryEmbeddingRetriever(store, top_k=50))
    pipeline.add_component("join", DocumentJoiner("reciprocal_rank_fusion", top_k=20))
    pipeline.add_component("rank", SentenceTransformersSimilarityRanker(model=reranker, top_k=10))
    for sender, receiver in (
        ("embed.embedding", "dense.query_embedding"),
        ("keyword", "join"),
        ("dense", "join"),
        ("join", "rank"),
    ):
        pipeline.connect(sender, receiver)


def haystack_search(query):
    result = STATE["pipeline"].run({"keyword": {"query": query}, "embed": {"text": query}, "rank": {"query": query}})
    return [document.id for document in result["rank"]["documents"]]


@cache
def converter():
    from markitdown import MarkItDown

    return MarkItDown()


def markitdown(file):
    """Whether it could convert the file."""
    from markitdown import MarkItDownException

    try:
        return bool(converter().convert_local(file).markdown)
    except MarkItDownException:
        return False


def pdfium_lines(file):
    import pypdfium2

    return [page.get_textpage().get_text_bounded().splitlines() for page in pypdfium2.PdfDocument(file)]


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        name, arguments = json.loads(line)
        started = time.perf_counter()
        result = globals()[name](*arguments)
        print(json.dumps([time.perf_counter() - started, result]), file=replies, flush=True)
