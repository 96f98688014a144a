"""The sentence-transformers modules that follow an encoder: pooling, and then a head of small layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortlist.models.local.architectures.protocol import ACTIVATIONS
from shortlist.models.local.checkpoint import CONFIG, read_json, read_modules, read_weights, weight_files
from shortlist.values.errors import SetupError

if TYPE_CHECKING:
    from shortlist.models.local.graph import Graph

_POOLED = "sentence_embedding"
_LAYER_NORM_EPSILON = 1e-5
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True, slots=True)
class HeadLayer:
    kind: str
    folder: Path
    config: dict[str, Any]

    @property
    def gives_scores(self) -> bool:
        return self.config.get("module_output_name") == "scores"

    @property
    def activation(self) -> str:
        name: str = self.config.get("activation_function", "Tanh")
        return name.rpartition(".")[2].lower()


@dataclass(frozen=True, slots=True)
class Modules:
    pooling: str = "mean"
    prefix_is_pooled: bool = True
    head: Sequence[HeadLayer] = ()


def read_pooling_and_head(model: str, folder: Path) -> Modules:
    pooling: dict[str, Any] = {"pooling_mode": "mean"}
    head = []
    for module in read_modules(folder):
        kind, place = module["type"].rpartition(".")[2], folder / module["path"]
        if kind == "Pooling":
            pooling = read_json(place / CONFIG)
        elif kind != "Transformer":
            head.append(_checked(model, HeadLayer(kind, place, read_json(place / CONFIG))))
    return Modules(_pooling_mode(model, pooling), bool(pooling.get("include_prompt", True)), head)


def add_head(graph: Graph, pooled: str, head: Sequence[HeadLayer]) -> str:
    for layer in head:
        if layer.kind == "Normalize":
            pooled = graph.node("LpNormalization", pooled)
            continue
        graph.weights = read_weights(layer.folder)
        if layer.kind == "LayerNorm":
            pooled = graph.layer_norm(pooled, "norm", _LAYER_NORM_EPSILON)
            continue
        result = graph.activate(graph.linear(pooled, graph.dense("linear")), layer.activation)
        if layer.config.get("use_residual"):
            is_projected = "residual.weight" in graph.weights
            result = graph.node(
                "Add", result, graph.linear(pooled, graph.dense("residual")) if is_projected else pooled
            )
        pooled = result
    return pooled


def _checked(model: str, layer: HeadLayer) -> HeadLayer:
    if layer.kind not in ("Dense", "LayerNorm", "Normalize"):
        raise SetupError(f"{model} has a {layer.kind} module, which local models do not support")
    if layer.config.get("module_input_name", _POOLED) != _POOLED:
        raise SetupError(f"{model} has a {layer.kind} module for each token, which local models do not support")
    if layer.activation not in ACTIVATIONS:
        raise SetupError(f"{model} has the activation {layer.activation!r}, which local models do not support")
    if layer.kind != "Normalize" and not all(map(Path.is_file, weight_files(layer.folder))):
        raise SetupError(f"{model} has no {layer.folder.name}/model.safetensors")
    return layer


def _pooling_mode(model: str, config: dict[str, Any]) -> str:
    modes = config.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    pooling = modes if isinstance(modes, str) else "+".join(modes)
    if pooling not in ("cls", "mean", "max"):
        raise SetupError(f"{model} pools by {pooling!r}; local models pool by cls, mean or max")
    return pooling
