"""ModernBERT: rotary positions, a norm before each block, a gated feed-forward, and mostly local attention."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shortlist.models.local.architectures.protocol import ACTIVATIONS, Config, setting

if TYPE_CHECKING:
    from shortlist.models.local.graph import Dense, Graph

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
_OLDER_THETA_SETTINGS = {_GLOBAL: ("global_rope_theta", 160_000), _LOCAL: ("local_rope_theta", 10_000)}


@dataclass(frozen=True, slots=True)
class _Layer:
    """It takes in the states of the first `read` tokens, and gives out those of the first `written`. None is all."""

    index: int
    kind: str
    read: int | None
    written: int | None


class ModernBert:
    word_table = "embeddings.tok_embeddings.weight"

    def __init__(self, config: Config) -> None:
        self.positions: int = config["max_position_embeddings"]
        self.classifier_pooling: str = setting(config, "classifier_pooling", "cls", ["cls", "mean"])
        self._activation: str = setting(config, "hidden_activation", "gelu", ACTIVATIONS)
        self._classifier_activation: str = setting(config, "classifier_activation", "gelu", ACTIVATIONS)
        self._heads: int = config["num_attention_heads"]
        self._head_width: int = config["hidden_size"] // self._heads
        self._epsilon: float = config.get("norm_eps", 1e-5)
        self._reach: int = config.get("local_attention", 128) // 2
        every = config.get("global_attn_every_n_layers", 3)
        self._kinds: list[str] = config.get("layer_types") or [
            _LOCAL if index % every else _GLOBAL for index in range(config["num_hidden_layers"])
        ]
        self._thetas = {kind: _theta(config, kind) for kind in (_GLOBAL, _LOCAL)}

    def encode(self, graph: Graph, words: str, types: str, *, first_token_only: bool) -> str:
        positions = graph.positions(words)
        turns = {kind: self._turns(graph, positions, theta) for kind, theta in self._thetas.items()}
        is_near = graph.node("LessOrEqual", graph.node("Abs", graph.offsets(positions)), graph.constant(self._reach))
        band = graph.node("Where", is_near, graph.constant(np.float32(0)), graph.constant(np.float32(-1e30)))
        states = graph.layer_norm(words, "embeddings.norm", self._epsilon)
        for layer in self._layers(first_token_only):
            attended = self._attention(graph, states, layer, turns[layer.kind], band)
            states = graph.node("Add", graph.first(states, layer.written), attended)
            states = graph.node("Add", states, self._feed_forward(graph, states, f"layers.{layer.index}"))
        return graph.layer_norm(states, "final_norm", self._epsilon)

    def classify(self, graph: Graph, pooled: str) -> str:
        activated = graph.activate(graph.linear(pooled, graph.dense("head.dense")), self._classifier_activation)
        return graph.linear(graph.layer_norm(activated, "head.norm", self._epsilon), graph.dense("classifier"))

    def _layers(self, first_token_only: bool) -> list[_Layer]:
        """A local layer sees only so far, so the last few need only the tokens that can still reach the first."""
        layers, needed = [], 1 if first_token_only else None
        for index, kind in reversed(list(enumerate(self._kinds))):
            read = needed + self._reach if needed and kind == _LOCAL else None
            layers.append(_Layer(index, kind, read, needed))
            needed = read
        return layers[::-1]

    def _turns(self, graph: Graph, positions: str, theta: float) -> list[str]:
        """The cosines and sines of each token's angles."""
        frequencies = 1 / np.float32(theta) ** (np.arange(0, self._head_width, 2, dtype=np.float32) / self._head_width)
        places = graph.node("CastLike", graph.reshape(positions, 1, -1, 1), graph.constant(frequencies))
        angles = graph.node("Mul", places, graph.constant(frequencies))
        return [graph.node("Cos", angles), graph.node("Sin", angles)]

    def _attention(self, graph: Graph, states: str, layer: _Layer, turns: list[str], band: str) -> str:
        name = f"layers.{layer.index}"
        normal = graph.layer_norm(states, f"{name}.attn_norm", self._epsilon) if layer.index else states
        queries, keys, values = _products(graph, normal, f"{name}.attn.Wqkv", 3)

        def rotated(tensor: str, count: int | None) -> str:
            parts = (graph.first(part, count) for part in (tensor, *turns))
            return graph.node("RotaryEmbedding", *parts, num_heads=self._heads)

        mask = ""
        if layer.kind == _LOCAL:
            mask = graph.first(graph.first(band, layer.written, axis=0), layer.read)
        queries, keys, heads = rotated(queries, layer.written), rotated(keys, layer.read), self._heads
        attended = graph.node("Attention", queries, keys, values, mask, q_num_heads=heads, kv_num_heads=heads)
        return graph.linear(attended, graph.dense(f"{name}.attn.Wo"))

    def _feed_forward(self, graph: Graph, states: str, name: str) -> str:
        normal = graph.layer_norm(states, f"{name}.mlp_norm", self._epsilon)
        inputs, gates = _products(graph, normal, f"{name}.mlp.Wi", 2)
        gated = graph.node("Mul", graph.activate(inputs, self._activation), gates)
        return _linear_by_token(graph, gated, graph.dense(f"{name}.mlp.Wo"))


def _products(graph: Graph, states: str, name: str, count: int) -> list[str]:
    """The checkpoint has several layers as one. Splitting its weights saves splitting, and so copying, its result."""
    matrix, bias = graph.dense(name)
    biases = [None] * count if bias is None else np.split(bias, count)
    return [graph.linear(states, dense) for dense in zip(np.hsplit(matrix, count), biases, strict=True)]


def _linear_by_token(graph: Graph, states: str, dense: Dense) -> str:
    """A few tokens are huge here, and on one int8 scale they would round the rest away. So each is scaled first."""
    if not graph.int8:
        return graph.linear(states, dense)
    matrix, bias = dense
    highest, lowest = (graph.node(reduction, states, graph.constant([-1])) for reduction in ("ReduceMax", "ReduceMin"))
    sizes = graph.node("Max", highest, graph.node("Neg", lowest), graph.constant(np.float32(1e-12)))
    product = graph.linear(graph.node("Mul", states, graph.node("Reciprocal", sizes)), (matrix, None))
    return graph.add_bias(graph.node("Mul", product, sizes), bias)


def _theta(config: Config, kind: str) -> float:
    """transformers 5 moved these settings into `rope_parameters`."""
    parameters = (config.get("rope_parameters") or {}).get(kind) or {}
    setting(config, "rope_scaling", None, [None])
    setting(parameters, "rope_type", "default", ["default"])
    key, default = _OLDER_THETA_SETTINGS[kind]
    return float(parameters.get("rope_theta") or config.get(key, default) or _theta(config, _GLOBAL))
