"""The models that need no configuration, and the ranking defaults measured for them (see docs/quality.md)."""

from typing import Any

from shortlist.values.collections import (
    DENSE,
    ENGLISH_MODELS,
    GRANITE_ENGLISH,
    GRANITE_MULTILINGUAL,
    KEYWORD,
    MULTILINGUAL_MODELS,
    Fusion,
)

_MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_GRANITE_MULTILINGUAL = "ibm-granite/granite-embedding-97m-multilingual-r2"
_GRANITE_ENGLISH = "ibm-granite/granite-embedding-small-english-r2"

BUILT_IN_EMBEDDERS: dict[str, dict[str, Any]] = {
    GRANITE_MULTILINGUAL: {"kind": "local", "model": _GRANITE_MULTILINGUAL, "dimensions": 384, "max_tokens": 512},
    GRANITE_ENGLISH: {"kind": "local", "model": _GRANITE_ENGLISH, "dimensions": 384, "max_tokens": 512},
    # Its window is only 128 tokens, so it reads two.
    MULTILINGUAL_MODELS: {"kind": "local", "model": _MULTILINGUAL_EMBEDDER, "dimensions": 384, "max_windows": 2},
    ENGLISH_MODELS: {"kind": "local", "model": _ENGLISH_EMBEDDER, "dimensions": 384},
}

BUILT_IN_RERANKERS: dict[str, dict[str, Any]] = {
    MULTILINGUAL_MODELS: {"kind": "local", "model": "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1", "prior": 15},
    ENGLISH_MODELS: {"kind": "local", "model": "cross-encoder/ms-marco-MiniLM-L6-v2", "prior": 15},
}

# `make bench ROWS=tuning` chooses this.
_GRANITE_FUSION = Fusion("rrf", 2, {KEYWORD: 1, DENSE: 1.2}, by_lead=True, dense_spread=0.1)
_FUSION = {
    _GRANITE_MULTILINGUAL: _GRANITE_FUSION,
    _GRANITE_ENGLISH: _GRANITE_FUSION,
    # These two are weaker than BM25 on most text, and textbook fusion would let them drag it down.
    _MULTILINGUAL_EMBEDDER: Fusion("rrf", 2, {KEYWORD: 1, DENSE: 0.5}),
    _ENGLISH_EMBEDDER: Fusion("rrf", 2, {KEYWORD: 1, DENSE: 0.8}),
}


def default_fusion(embedder_model: str) -> Fusion:
    return _FUSION.get(embedder_model, Fusion())
