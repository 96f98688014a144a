"""Finds a model's files, and reads its weights."""

import hashlib
import json
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.models.local.architectures import architecture_of
from shortlist.values.errors import SetupError
from shortlist.values.vectors import Matrix

log = logging.getLogger(__name__)

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
_WEIGHTS = "model.safetensors"
_SHARD_INDEX = f"{_WEIGHTS}.index.json"
_HUB_FILES = [
    CONFIG,
    TOKENIZER,
    _WEIGHTS,
    _SHARD_INDEX,
    "model-*-of-*.safetensors",
    "tokenizer_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    *(f"*{module}/{file}" for module in ("Pooling", "Dense", "LayerNorm") for file in (CONFIG, _WEIGHTS)),
]
# A checkpoint with a task's head keeps its encoder under one of these.
_ENCODER_NAMES = ("bert", "roberta", "mpnet", "model")


def is_folder(model: str) -> bool:
    return model.startswith((".", "/", "~")) or Path(model).is_dir()


def fingerprint(model: str) -> str:
    """Names a hub model as the hub does, and a folder by its weights, so it may move but not change."""
    if not is_folder(model):
        return model
    folder, digest = fetch(model), hashlib.sha256()
    module_weights = (folder / module["path"] / _WEIGHTS for module in read_modules(folder) if module["path"])
    for file in [*weight_files(folder), *filter(Path.is_file, module_weights)]:
        with file.open("rb") as weights:
            hashlib.file_digest(weights, lambda: digest)
    return f"weights {digest.hexdigest()[:16]}"


def fetch(model: str) -> Path:
    """The model's folder, downloaded from the Hugging Face hub unless `model` is one already."""
    folder = Path(model).expanduser() if is_folder(model) else _download(model)
    for file in (folder / CONFIG, *weight_files(folder), folder / TOKENIZER):
        if not file.is_file():
            raise SetupError(f"{model} has no {file.name}")
    return folder


def weight_files(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).is_file() or not (folder / _SHARD_INDEX).is_file():
        return [folder / _WEIGHTS]
    return sorted({folder / Path(shard).name for shard in read_json(folder / _SHARD_INDEX)["weight_map"].values()})


def read_weights(folder: Path) -> dict[str, Matrix]:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    from safetensors.numpy import load_file

    return {
        _plain_name(name): tensor.astype(np.float32, copy=False)
        for file in weight_files(folder)
        for name, tensor in load_file(file).items()
    }


def read_modules(folder: Path) -> list[dict[str, str]]:
    """What sentence-transformers runs, in order."""
    return list(read_json(folder / "modules.json"))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _download(model: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    # A huge HF_HUB_ETAG_TIMEOUT means none, but overflows when httpcore2 2.19 connects.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    if not sys.stderr.isatty():
        disable_progress_bars()
    log.info("fetching %s from the Hugging Face hub; this happens once", model)
    try:
        # The architecture is checked before the weights are downloaded.
        architecture_of(model, read_json(Path(hf_hub_download(model, CONFIG))))
        return Path(snapshot_download(model, allow_patterns=_HUB_FILES))
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(f"cannot download {model} from the Hugging Face hub ({type(error).__name__})") from error


def _plain_name(name: str) -> str:
    prefix, _, rest = name.partition(".")
    name = rest if prefix in _ENCODER_NAMES else name
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
