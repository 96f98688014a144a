"""Finds a model's files and reads what they say about how to run it."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shortlist.values.errors import SetupError

log = logging.getLogger(__name__)

Task = Literal["embed", "rerank"]

WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
# Attention takes memory and time by the square of this: gigabytes, and many seconds, at 8,192.
_MAX_DEFAULT_WINDOW = 1_024
_HUB_FILES = [
    WEIGHTS,
    TOKENIZER,
    "config.json",
    "tokenizer_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*Pooling/config.json",
]
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True, slots=True)
class Architecture:
    layers: int
    heads: int
    layer_norm_epsilon: float
    first_position: int
    max_tokens: int
    pooling: str
    lower_case: bool
    query_prefix: str
    passage_prefix: str
    prefix_is_pooled: bool
    kept_dimensions: int | None
    # How the model's vectors are meant to be compared, when that does not rank as their cosine does.
    other_similarity: str | None

    def window(self, configured: int | None, positions: int) -> int:
        """How many tokens the model reads in one pass."""
        return min(configured or min(self.max_tokens, _MAX_DEFAULT_WINDOW), positions)


def is_folder(model: str) -> bool:
    return model.startswith((".", "/", "~")) or Path(model).is_dir()


def fingerprint(model: str) -> str:
    """Names a hub model as the hub does, and a folder by its weights, so it may move but not change."""
    if not is_folder(model):
        return model
    with (_checked_folder(model) / WEIGHTS).open("rb") as weights:
        return f"weights {hashlib.file_digest(weights, 'sha256').hexdigest()[:16]}"


def fetch(model: str) -> Path:
    """The model's folder, downloaded from the Hugging Face hub unless `model` is one already."""
    if is_folder(model):
        return _checked_folder(model)
    from huggingface_hub import hf_hub_download, snapshot_download

    log.info("fetching %s from the Hugging Face hub; this happens once", model)
    try:
        # The architecture is checked before the weights are downloaded.
        _check_encoder(model, _read_json(Path(hf_hub_download(model, "config.json"))))
        folder = Path(snapshot_download(model, allow_patterns=_HUB_FILES))
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(f"cannot download {model} from the Hugging Face hub ({type(error).__name__})") from error
    _check_files(model, folder)
    return folder


def read_architecture(model: str, folder: Path, task: Task) -> Architecture:
    config = _read_json(folder / "config.json")
    _check_encoder(model, config)
    is_classifier = any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or [])
    if task == "rerank" and not is_classifier:
        raise SetupError(f"{model} is not a cross-encoder: it has no sequence classification head")
    sentence_config = _read_json(folder / "sentence_bert_config.json")
    usage = _read_json(folder / "config_sentence_transformers.json")
    prompts = usage.get("prompts") or {}
    default_prompt = _default_prompt(model, usage)
    pooling_config = _pooling_config(model, folder) if task == "embed" else {"pooling_mode": "cls"}
    first_position = config.get("pad_token_id", 1) + 1 if config["model_type"] == "xlm-roberta" else 0
    positions = config["max_position_embeddings"] - first_position
    tokenizer_limit = _read_json(folder / "tokenizer_config.json").get("model_max_length")
    return Architecture(
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        layer_norm_epsilon=config.get("layer_norm_eps", 1e-12),
        first_position=first_position,
        max_tokens=int(min(positions, sentence_config.get("max_seq_length") or tokenizer_limit or positions)),
        pooling=_pooling(model, pooling_config),
        lower_case=sentence_config.get("do_lower_case", False),
        query_prefix=prompts.get("query") or default_prompt if task == "embed" else default_prompt,
        passage_prefix=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default_prompt,
        prefix_is_pooled=bool(pooling_config.get("include_prompt", True)),
        kept_dimensions=usage.get("truncate_dim"),
        other_similarity=_other_similarity(folder, usage) if task == "embed" else None,
    )


def _default_prompt(model: str, usage: dict[str, Any]) -> str:
    name, prompts = usage.get("default_prompt_name"), usage.get("prompts") or {}
    if name and name not in prompts:
        raise SetupError(f"{model} sets default_prompt_name to {name!r}, which is not among its prompts")
    return str(prompts[name] or "") if name else ""


def _other_similarity(folder: Path, usage: dict[str, Any]) -> str | None:
    name = usage.get("similarity_fn_name") or "cosine"
    is_normalized = any(module["type"].endswith(".Normalize") for module in _read_json(folder / "modules.json"))
    has_unit_length = is_normalized and not usage.get("truncate_dim")
    return None if name == "cosine" or (name in ("dot", "dot_product", "euclidean") and has_unit_length) else str(name)


def _checked_folder(model: str) -> Path:
    folder = Path(model).expanduser()
    _check_files(model, folder)
    return folder


def _check_files(model: str, folder: Path) -> None:
    for name in ("config.json", WEIGHTS, TOKENIZER):
        if not (folder / name).is_file():
            raise SetupError(f"{model} has no {name}")


def _check_encoder(model: str, config: dict[str, Any]) -> None:
    if config.get("model_type") not in ("bert", "xlm-roberta"):
        raise SetupError(
            f"{model} is a {config.get('model_type')!r} model; only BERT and XLM-R models run locally. "
            "Serve it with TEI, vLLM or the like, and configure it as a remote model"
        )
    for key, supported in (("hidden_act", "gelu"), ("position_embedding_type", "absolute"), ("auto_map", None)):
        if config.get(key, supported) != supported:
            raise SetupError(f"{model} sets {key} to {config[key]!r}, which local models do not support")


def _pooling_config(model: str, folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = {"pooling_mode": "mean"}
    for module in _read_json(folder / "modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            config = _read_json(folder / module["path"] / "config.json")
        elif kind not in ("Transformer", "Normalize"):
            raise SetupError(f"{model} has a {kind} module, which local models do not support")
    return config


def _pooling(model: str, config: dict[str, Any]) -> str:
    modes = config.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    pooling = modes if isinstance(modes, str) else "+".join(modes)
    if pooling not in ("cls", "mean", "max"):
        raise SetupError(f"{model} pools by {pooling!r}; local models pool by cls, mean or max")
    return pooling


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
