"""Converts a checkpoint once into a cache folder that holds all it needs to run offline."""

import dataclasses
import hashlib
import json
import logging
import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock
from tokenizers import Tokenizer

from shortlist.models.local import checkpoint
from shortlist.models.local.modules import add_head
from shortlist.models.local.spec import Blueprint, Task, read_blueprint
from shortlist.models.settings import Precision
from shortlist.values.checksums import is_sealed, seal
from shortlist.values.errors import SetupError
from shortlist.values.vectors import Matrix

log = logging.getLogger(__name__)

GRAPH = "graph.onnx"
HEAD = "head.onnx"
SPEC = "spec.json"
WORDS = "words.npy"
# Raise this when the graph or the folder's contents change, so that old conversions are not used.
_LAYOUT = 7
_FILES = (GRAPH, HEAD, SPEC, WORDS, checkpoint.TOKENIZER)
_CHECKSUMS = "checksums"


def converted_folder(model: str, task: Task, precision: Precision, cache: Path) -> Path:
    key = repr((_LAYOUT, _version(model), task, precision))
    folder = cache / f"{Path(model).name}-{precision}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    if _is_whole(folder):
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not _is_whole(folder):
            if folder.exists():
                log.warning("the converted model in %s is damaged, and will be made again", folder)
            unfinished = Path(f"{folder}.unfinished")
            unfinished.mkdir(exist_ok=True)
            _convert(model, task, precision, unfinished)
            seal(unfinished / _CHECKSUMS, [unfinished / name for name in _FILES])
            shutil.rmtree(folder, ignore_errors=True)
            unfinished.rename(folder)
    return folder


def _is_whole(folder: Path) -> bool:
    return is_sealed(folder / _CHECKSUMS, [folder / name for name in _FILES])


def _version(model: str) -> object:
    if not checkpoint.is_folder(model):
        return model
    files = sorted(checkpoint.fetch(model).resolve().rglob("*"))
    return [(str(file), file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.is_file()]


def _convert(model: str, task: Task, precision: Precision, target: Path) -> None:
    source = checkpoint.fetch(model)
    blueprint = read_blueprint(model, source, task)
    log.info("converting %s to %s ONNX; this happens once", model, precision)
    weights = checkpoint.read_weights(source)
    try:
        words = weights[blueprint.architecture.word_table]
        (target / GRAPH).write_bytes(_encoder_graph(blueprint, weights, words.shape[1], precision))
        (target / HEAD).write_bytes(_head_graph(blueprint, weights, words.shape[1]))
    except KeyError as missing:
        raise SetupError(f"{model} lacks the weights {missing}") from None
    np.save(target / WORDS, words.astype(np.float16) if precision == "int8" else words)
    # Without the settings that differ between models, those with one vocabulary have the same file, and can share it.
    tokenizer = Tokenizer.from_file(str(source / checkpoint.TOKENIZER))
    tokenizer.truncation = tokenizer.padding = None
    tokenizer.save(str(target / checkpoint.TOKENIZER))
    (target / SPEC).write_text(json.dumps(dataclasses.asdict(blueprint.spec)))


def _encoder_graph(blueprint: Blueprint, weights: dict[str, Matrix], hidden: int, precision: Precision) -> bytes:
    """It takes one unpadded sequence, so a result never depends on a batch."""
    from shortlist.models.local.graph import Graph

    graph = Graph(weights, int8=precision == "int8")
    words, types = graph.input("words", np.float32, 1, "tokens", hidden), graph.input("types", np.int64, "tokens")
    first_token_only = blueprint.spec.pooling == "cls"
    return graph.serialize(blueprint.architecture.encode(graph, words, types, first_token_only=first_token_only))


def _head_graph(blueprint: Blueprint, weights: dict[str, Matrix], hidden: int) -> bytes:
    """A graph of its own, since the states of several windows are pooled before it."""
    from shortlist.models.local.graph import Graph

    graph = Graph(weights, int8=False)
    pooled = graph.input("pooled", np.float32, 1, hidden)
    if blueprint.modules:
        return graph.serialize(add_head(graph, pooled, blueprint.modules.head))
    return graph.serialize(blueprint.architecture.classify(graph, pooled))
