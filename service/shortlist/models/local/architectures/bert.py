"""BERT and XLM-R: learnt positions, and a layer norm after each block."""

from typing import TYPE_CHECKING

import numpy as np

from shortlist.models.local.architectures.protocol import Config, setting

if TYPE_CHECKING:
    from shortlist.models.local.graph import Graph


class Bert:
    word_table = "embeddings.word_embeddings.weight"
    classifier_pooling = "cls"
    _PROJECTIONS = ("attention.self.query", "attention.self.key", "attention.self.value")
    _ATTENTION_OUTPUT = "attention.output.dense"
    _ATTENTION_NORM = "attention.output.LayerNorm"
    _CLASSIFIER = ("pooler.dense", "classifier")

    def __init__(self, config: Config, first_position: int = 0) -> None:
        setting(config, "hidden_act", "gelu", ["gelu"])
        setting(config, "position_embedding_type", "absolute", ["absolute"])
        self.positions: int = config["max_position_embeddings"] - first_position
        self._first_position = first_position
        self._layers: int = config["num_hidden_layers"]
        self._heads: int = config["num_attention_heads"]
        self._epsilon: float = config.get("layer_norm_eps", 1e-12)

    def encode(self, graph: Graph, words: str, types: str, *, first_token_only: bool) -> str:
        positions = graph.positions(words)
        table = graph.weights["embeddings.position_embeddings.weight"][self._first_position :]
        places = self._with_types(graph, graph.node("Gather", graph.constant(table), positions), types)
        states = graph.layer_norm(graph.node("Add", words, places), "embeddings.LayerNorm", self._epsilon)
        bias = self._attention_bias(graph, positions)
        for index in range(self._layers):
            only_first = first_token_only and index == self._layers - 1
            states = self._layer(graph, states, f"encoder.layer.{index}", bias, only_first)
        return states

    def classify(self, graph: Graph, pooled: str) -> str:
        pooler, head = map(graph.dense, self._CLASSIFIER)
        return graph.linear(graph.activate(graph.linear(pooled, pooler), "tanh"), head)

    def _with_types(self, graph: Graph, places: str, types: str) -> str:
        table = graph.weights["embeddings.token_type_embeddings.weight"]
        known_types = graph.node("Min", types, graph.constant(len(table) - 1))
        return graph.node("Add", places, graph.node("Gather", graph.constant(table), known_types))

    def _attention_bias(self, graph: Graph, positions: str) -> str | None:
        """What every layer adds to its attention scores, as [1, heads, tokens, tokens]."""
        return None

    def _layer(self, graph: Graph, states: str, name: str, bias: str | None, only_first: bool) -> str:
        if only_first:
            first = graph.first(states, 1)
            attended, states = self._attention_of_first(graph, first, states, name, bias), first
        else:
            attended = self._attention(graph, states, name, bias)
        attended = graph.linear(attended, graph.dense(f"{name}.{self._ATTENTION_OUTPUT}"), exact=only_first)
        states = graph.layer_norm(graph.node("Add", attended, states), f"{name}.{self._ATTENTION_NORM}", self._epsilon)
        widened = graph.linear(states, graph.dense(f"{name}.intermediate.dense"), exact=only_first)
        # Never the quicker tanh form, which would move the vectors and scores that users have stored and tuned on.
        activated = graph.node("Gelu", widened)
        narrowed = graph.linear(activated, graph.dense(f"{name}.output.dense"), exact=only_first)
        return graph.layer_norm(graph.node("Add", narrowed, states), f"{name}.output.LayerNorm", self._epsilon)

    def _attention(self, graph: Graph, states: str, name: str, bias: str | None) -> str:
        parts = (graph.linear(states, graph.dense(f"{name}.{projection}")) for projection in self._PROJECTIONS)
        return graph.node("Attention", *parts, bias or "", q_num_heads=self._heads, kv_num_heads=self._heads)

    def _attention_of_first(self, graph: Graph, first: str, states: str, name: str, bias: str | None) -> str:
        """Exact attention for one token that never projects the others: keys fold onto the query, values come last."""
        # The key bias adds the same amount to every token's score, so the softmax ignores it.
        queries, (keys, _), (values, value_bias) = (graph.dense(f"{name}.{part}") for part in self._PROJECTIONS)
        heads, hidden = self._heads, len(keys)
        width = hidden // heads
        query = graph.reshape(graph.linear(first, queries, exact=True), heads, 1, width)
        keys_by_head = keys.T.reshape(heads, width, hidden) / np.float32(width**0.5)
        probes = graph.reshape(graph.node("MatMul", query, graph.constant(keys_by_head)), 1, heads, hidden)
        scores = graph.runtime_node("FusedMatMul", probes, states, transB=1)
        if bias:
            scores = graph.node("Add", scores, graph.reshape(graph.first(bias, 1, axis=2), 1, heads, -1))
        mixed = graph.reshape(graph.node("MatMul", graph.node("Softmax", scores), states), heads, 1, hidden)
        values_by_head = values.reshape(hidden, heads, width).transpose(1, 0, 2)
        attended = graph.reshape(graph.node("MatMul", mixed, graph.constant(values_by_head)), 1, 1, hidden)
        return graph.add_bias(attended, value_bias)


class XlmRoberta(Bert):
    _CLASSIFIER = ("classifier.dense", "classifier.out_proj")

    def __init__(self, config: Config) -> None:
        super().__init__(config, first_position=config.get("pad_token_id", 1) + 1)
