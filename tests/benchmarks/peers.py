"""The peers, in an environment of their own. Reads a JSON call a line, and answers with its result and its duration."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np


@cache
def cross_encoder(model):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(model)


def sentence_transformers_rerank(model, query, texts):
    return cross_encoder(model).predict([(query, text) for text in texts]).tolist()


@cache
def sentence_encoder(model):
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(model, model_kwargs={"dtype": "float32"})
    encoder.max_seq_length = min(encoder.max_seq_length, 512)
    return encoder


def sentence_transformers_encode(model, texts):
    return len(sentence_encoder(model).encode(texts))


@cache
def openvino_model(model, task, weights):
    """A stream for each core. `weights` is "default", which is bfloat16 where the processor has it, or "int8"."""
    import nncf
    import openvino
    import torch
    from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            kind = AutoModelForSequenceClassification if task == "rerank" else AutoModel
            self.network = kind.from_pretrained(model, dtype=torch.float32).eval()

        def forward(self, *inputs):
            return self.network(**dict(zip(names, inputs, strict=True)))[0][:, 0]

    tokenizer = AutoTokenizer.from_pretrained(model)
    sample = tokenizer(["a b " * 100], ["c"], return_tensors="pt")
    names = list(sample)
    shapes = (tuple({1: torch.export.Dim.AUTO} for _ in names),)
    converted = openvino.convert_model(
        torch.export.export(FirstOutput(), tuple(sample.values()), dynamic_shapes=shapes)
    )
    converted = nncf.compress_weights(converted) if weights == "int8" else converted
    compiled = openvino.compile_model(converted, "CPU", {"NUM_STREAMS": str(os.cpu_count())})
    return tokenizer, names, openvino.AsyncInferQueue(compiled, os.cpu_count())


def openvino(model, weights, query, texts):
    """One unpadded sequence a stream, longest first. With no query it embeds, and gives each vector's first number."""
    tokenizer, names, queue = openvino_model(model, "rerank" if query else "embed", weights)
    encoded = tokenizer(*([[query] * len(texts)] if query else []), texts, truncation=True, max_length=512)
    results = [0.0] * len(texts)
    queue.set_callback(lambda request, at: results.__setitem__(at, float(request.get_output_tensor().data.flat[0])))
    for at in sorted(range(len(texts)), key=lambda at: -len(encoded["input_ids"][at])):
        queue.start_async([np.array([encoded[name][at]]) for name in names], at)
    queue.wait_all()
    return results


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


def lancedb_search(queries, vectors, where, query_type, limit, callers=1):
    def find(query, vector):
        table = STATE["table"]
        search = (
            table.search(query_type="hybrid").vector(vector).text(query)
            if query_type == "hybrid"
            else table.search(vector)
        )
        search = search.where(where, prefilter=True) if where else search
        return search.distance_type("cosine").select(["id", "text"]).limit(limit).to_arrow()["id"].to_pylist()

    with ThreadPoolExecutor(callers) as threads:
        return list(threads.map(find, queries, vectors))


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
    pipeline.add_component(
        "embed", SentenceTransformersTextEmbedder(model=embedder, progress_bar=False, model_kwargs={"dtype": "float32"})
    )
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
