"""What a checkpoint's files say about how to run it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shortlist.models.local.architectures import architecture_of
from shortlist.models.local.architectures.protocol import Architecture
from shortlist.models.local.checkpoint import CONFIG, read_json
from shortlist.models.local.modules import Modules, read_pooling_and_head
from shortlist.values.errors import SetupError

Task = Literal["embed", "rerank"]

# Attention takes memory and time by the square of this: gigabytes, and many seconds, at 8,192.
_MAX_DEFAULT_WINDOW = 1_024


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """`positions` is the longest sequence that the weights allow, and `max_tokens` the longest that is advised."""

    positions: int
    max_tokens: int
    pooling: str
    lower_case: bool
    query_prefix: str
    passage_prefix: str
    prefix_is_pooled: bool
    kept_dimensions: int | None
    # How the model's vectors are meant to be compared, when that does not rank as their cosine does.
    other_similarity: str | None

    def window(self, configured: int | None) -> int:
        """How many tokens the model reads in one pass."""
        return min(configured or min(self.max_tokens, _MAX_DEFAULT_WINDOW), self.positions)


@dataclass(frozen=True, slots=True)
class Blueprint:
    """All that conversion needs. A model with no `modules` ends in its architecture's own classifier."""

    spec: ModelSpec
    architecture: Architecture
    modules: Modules | None


def read_blueprint(model: str, folder: Path, task: Task) -> Blueprint:
    config = read_json(folder / CONFIG)
    architecture = architecture_of(model, config)
    modules = read_pooling_and_head(model, folder) if task == "embed" else _reranker_modules(model, folder, config)
    sentence_config = read_json(folder / "sentence_bert_config.json")
    usage = read_json(folder / "config_sentence_transformers.json")
    prompts = usage.get("prompts") or {}
    default_prompt = _default_prompt(model, usage)
    advised = sentence_config.get("max_seq_length") or read_json(folder / "tokenizer_config.json").get(
        "model_max_length"
    )
    spec = ModelSpec(
        positions=architecture.positions,
        max_tokens=int(min(architecture.positions, advised or architecture.positions)),
        pooling=modules.pooling if modules else architecture.classifier_pooling,
        lower_case=sentence_config.get("do_lower_case", False),
        query_prefix=prompts.get("query") or default_prompt if task == "embed" else default_prompt,
        passage_prefix=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default_prompt,
        prefix_is_pooled=modules is None or modules.prefix_is_pooled,
        kept_dimensions=usage.get("truncate_dim"),
        other_similarity=_other_similarity(modules, usage) if modules and task == "embed" else None,
    )
    return Blueprint(spec, architecture, modules)


def _reranker_modules(model: str, folder: Path, config: dict[str, Any]) -> Modules | None:
    if any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or []):
        modules, labels = None, len(config.get("id2label") or range(2))
    else:
        modules = read_pooling_and_head(model, folder)
        if not modules.head or not modules.head[-1].gives_scores:
            raise SetupError(f"{model} is not a cross-encoder: it has no head that gives a score")
        labels = modules.head[-1].config["out_features"]
    if labels > 2:
        raise SetupError(f"{model} has {labels} labels; a reranker has one or two")
    return modules


def _default_prompt(model: str, usage: dict[str, Any]) -> str:
    name, prompts = usage.get("default_prompt_name"), usage.get("prompts") or {}
    if name and name not in prompts:
        raise SetupError(f"{model} sets default_prompt_name to {name!r}, which is not among its prompts")
    return str(prompts[name] or "") if name else ""


def _other_similarity(modules: Modules, usage: dict[str, Any]) -> str | None:
    name = usage.get("similarity_fn_name") or "cosine"
    is_normalized = bool(modules.head) and modules.head[-1].kind == "Normalize"
    has_unit_length = is_normalized and not usage.get("truncate_dim")
    return None if name == "cosine" or (name in ("dot", "dot_product", "euclidean") and has_unit_length) else str(name)
