"""Records what sentence-transformers and ranx compute, for the tests to hold Shortlist against.

Run it where both are installed; they are not dependencies of the project:  python tests/data/record_references.py
"""

import json
import random
from pathlib import Path

import ranx
import sentence_transformers
import torch

HERE = Path(__file__).parent
RERANKERS = {
    "english": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "multilingual": "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
}
EMBEDDERS = {
    "granite-english": "ibm-granite/granite-embedding-small-english-r2",
    "granite-multilingual": "ibm-granite/granite-embedding-97m-multilingual-r2",
    "english": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
QUERIES = ["How long does a refund take?", "退款需要多长时间？"]
TEXTS = [
    "Refunds reach your account within five working days.",
    "A refund may take a while; ask the café's manager, Zoë, before 18:00.",
    "The canteen is closed on Sundays.",
    "退款会在五个工作日内到账。",
    "使用 Ｖ3.2.1 版本申请 refund，  需要\n等待。",
    "Returns are sent back by post, and inspected before any money is paid. " * 45,
]
# Variants of the English embedder, made by changing its folder's settings.
POOLINGS = {"cls": {"pooling_mode": "cls"}, "max": {"pooling_mode": "max"}, "mean": {"include_prompt": False}}
# The Granite models would otherwise run in bfloat16.
_EXACT = {"dtype": torch.float32}


def rounded(values):
    return [rounded(each) for each in values] if isinstance(values, list) else round(values, 6)


def record_models():
    recorded = {"version": sentence_transformers.__version__, "queries": QUERIES, "texts": TEXTS}
    for name, model in RERANKERS.items():
        recorded[f"logits/{name}"] = logits(model)
    for name, model in EMBEDDERS.items():
        recorded[f"cosines/{name}"] = cosines(sentence_transformers.SentenceTransformer(model, model_kwargs=_EXACT))
    for folder in sorted((HERE / "models").iterdir()):
        if folder.name.endswith("embedder"):
            recorded[f"cosines/{folder.name}"] = cosines(sentence_transformers.SentenceTransformer(str(folder)))
        else:
            recorded[f"logits/{folder.name}"] = logits(str(folder))
    for name, settings in POOLINGS.items():
        variant = sentence_transformers.SentenceTransformer(EMBEDDERS["english"])
        variant[1] = type(variant[1])(384, **settings)
        variant.max_seq_length = 24
        recorded[f"cosines/{name}"] = cosines(variant, "query: ", "passage: ")
    (HERE / "sentence_transformers.json").write_text(json.dumps(recorded, ensure_ascii=False) + "\n")


def logits(model):
    encoder = sentence_transformers.CrossEncoder(model, activation_fn=torch.nn.Identity())
    found = [encoder.predict([(query, text) for text in TEXTS]) for query in QUERIES]
    return rounded([(row if row.ndim == 1 else row[:, 1] - row[:, 0]).tolist() for row in found])


def cosines(model, query_prefix=None, passage_prefix=None):
    queries = model.encode(QUERIES, prompt=query_prefix, normalize_embeddings=True)
    return rounded((queries @ model.encode(TEXTS, prompt=passage_prefix, normalize_embeddings=True).T).tolist())


def record_fusion():
    chance, cases = random.Random(1), []
    for method, k, weights in (
        ("rrf", 60, [1, 1]),
        ("rrf", 2, [1, 1, 1]),
        ("min_max", 0, [1, 1]),
        ("min_max", 0, [1, 0.4, 2]),
    ):
        runs = [
            dict(
                zip(chance.sample("abcdefghij", 6), sorted(chance.sample(range(-20, 99), 6), reverse=True), strict=True)
            )
            for _ in weights
        ]
        how = {"norm": None, "method": "rrf", "params": {"k": k}}
        if method == "min_max":
            how = {"norm": "min-max", "method": "wsum", "params": {"weights": list(map(float, weights))}}
        fused = ranx.fuse([ranx.Run({"q": {id_: float(s) for id_, s in run.items()}}) for run in runs], **how)
        cases.append({"method": method, "k": k, "weights": weights, "runs": runs, "fused": dict(fused.to_dict()["q"])})
    (HERE / "ranx.json").write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    record_models()
    record_fusion()
