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
from shortlist.models.local.checkpoint import Task
from shortlist.models.settings import Precision
from shortlist.values.checksums import is_sealed, seal
from shortlist.values.errors import SetupError
from shortlist.values.vectors import Matrix

log = logging.getLogger(__name__)

GRAPH = "graph.onnx"
ARCHITECTURE = "architecture.json"
WORDS = "words.npy"
PLACES = "places.npy"
# Raise this when the graph or the folder's contents change, so that old conversions are not used.
_LAYOUT = 4
_FILES = (GRAPH, ARCHITECTURE, WORDS, PLACES, checkpoint.TOKENIZER)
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
    from shortlist.models.local.graph import build_graph

    source = checkpoint.fetch(model)
    architecture = checkpoint.read_architecture(model, source, task)
    log.info("converting %s to %s ONNX; this happens once", model, precision)
    weights = _read_weights(source / checkpoint.WEIGHTS)
    try:
        (target / GRAPH).write_bytes(build_graph(weights, architecture, task, int8=precision == "int8"))
        words, positions, types = (
            weights[f"embeddings.{table}_embeddings.weight"] for table in ("word", "position", "token_type")
        )
    except KeyError as missing:
        raise SetupError(f"{model} lacks the weights {missing}") from None
    np.save(target / WORDS, words.astype(np.float16) if precision == "int8" else words)
    np.save(target / PLACES, types[:, None] + positions[architecture.first_position :])
    # Without the settings that differ between models, those with one vocabulary have the same file, and can share it.
    tokenizer = Tokenizer.from_file(str(source / checkpoint.TOKENIZER))
    tokenizer.truncation = tokenizer.padding = None
    tokenizer.save(str(target / checkpoint.TOKENIZER))
    (target / ARCHITECTURE).write_text(json.dumps(dataclasses.asdict(architecture)))


def _read_weights(path: Path) -> dict[str, Matrix]:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    from safetensors.numpy import load_file

    def plain_name(name: str) -> str:
        name = name.removeprefix("bert.").removeprefix("roberta.")
        return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")

    return {plain_name(name): tensor.astype(np.float32, copy=False) for name, tensor in load_file(path).items()}
