"""Builds the ONNX graph of a BERT or XLM-R encoder from its weights.

The graph takes one unpadded sequence of summed embeddings, so it needs no mask and a result never depends on a batch.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from shortlist.models.local.checkpoint import Architecture, Task
from shortlist.values.errors import SetupError
from shortlist.values.vectors import Matrix

_RUNTIME_OPERATORS = "com.microsoft"
# Seven bits: with eight, pairs of products overflow 16 bits on processors that have AVX2 but no VNNI.
_LARGEST_WEIGHT = 63


def build_graph(weights: Mapping[str, Matrix], architecture: Architecture, task: Task, *, int8: bool) -> bytes:
    """Input `embeddings` is [1, tokens, hidden]; output `result` is a logit, or a state for each token to pool."""
    graph = _Encoder(weights, architecture, int8)
    states = graph.layer_norm("embeddings", "embeddings.LayerNorm")
    for index in range(architecture.layers):
        first_token_only = index == architecture.layers - 1 and architecture.pooling == "cls"
        states = graph.layer(states, f"encoder.layer.{index}", first_token_only)
    return graph.serialize(graph.classifier(states) if task == "rerank" else states)


class _Encoder:
    def __init__(self, weights: Mapping[str, Matrix], architecture: Architecture, int8: bool) -> None:
        self._weights = weights
        self._architecture = architecture
        self._int8 = int8
        self._hidden = len(weights["embeddings.LayerNorm.bias"])
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def layer(self, states: str, name: str, first_token_only: bool) -> str:
        quantize = self._int8 and not first_token_only
        if first_token_only:
            first = self._node("Gather", states, self._constant(np.array([0])), axis=1)
            attended, states = self._attention_of_first(first, states, f"{name}.attention.self"), first
        else:
            attended = self._attention(states, f"{name}.attention.self")
        attended = self._linear(attended, *self._dense(f"{name}.attention.output.dense"), quantize)
        states = self.layer_norm(self._node("Add", attended, states), f"{name}.attention.output.LayerNorm")
        activated = self._node("Gelu", self._linear(states, *self._dense(f"{name}.intermediate.dense"), quantize))
        narrowed = self._linear(activated, *self._dense(f"{name}.output.dense"), quantize)
        return self.layer_norm(self._node("Add", narrowed, states), f"{name}.output.LayerNorm")

    def layer_norm(self, states: str, name: str) -> str:
        scale, bias = (self._constant(self._weights[f"{name}.{part}"]) for part in ("weight", "bias"))
        return self._node("LayerNormalization", states, scale, bias, epsilon=self._architecture.layer_norm_epsilon)

    def classifier(self, first: str) -> str:
        is_bert = "classifier.weight" in self._weights
        pooler, head = ("pooler.dense", "classifier") if is_bert else ("classifier.dense", "classifier.out_proj")
        matrix, bias = self._dense(head)
        if len(bias) == 2:
            # The softmax of (irrelevant, relevant) is the sigmoid of their difference.
            matrix, bias = np.diff(matrix), np.diff(bias)
        if len(bias) != 1:
            raise SetupError(f"the model has {len(bias)} labels; a reranker has one or two")
        pooled = self._node("Tanh", self._linear(first, *self._dense(pooler), quantize=False))
        return self._linear(pooled, matrix, bias, quantize=False)

    def serialize(self, result: str) -> bytes:
        self._nodes.append(helper.make_node("Identity", [result], ["result"]))
        graph = helper.make_graph(
            self._nodes,
            "encoder",
            [helper.make_tensor_value_info("embeddings", onnx.TensorProto.FLOAT, [1, "tokens", self._hidden])],
            [helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(_RUNTIME_OPERATORS, 1)]
        serialized: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
        return serialized

    def _attention(self, states: str, name: str) -> str:
        matrices, biases = zip(*(self._dense(f"{name}.{part}") for part in ("query", "key", "value")), strict=True)
        fused = self._linear(states, np.hstack(matrices), np.hstack(biases), self._int8)
        parts = [f"{fused}.{part}" for part in "qkv"]
        self._nodes.append(helper.make_node("Split", [fused], parts, axis=-1, num_outputs=3))
        heads = self._architecture.heads
        return self._node("Attention", *parts, q_num_heads=heads, kv_num_heads=heads)

    def _attention_of_first(self, first: str, states: str, name: str) -> str:
        """Exact attention for one token that never projects the others: keys fold onto the query, values come last."""
        heads = self._architecture.heads
        width = self._hidden // heads
        # The key bias adds the same amount to every token's score, so the softmax ignores it.
        keys, _ = self._dense(f"{name}.key")
        values, value_bias = self._dense(f"{name}.value")
        query = self._reshape(self._linear(first, *self._dense(f"{name}.query"), quantize=False), heads, 1, width)
        keys_by_head = keys.T.reshape(heads, width, self._hidden) / np.float32(width**0.5)
        probes = self._reshape(self._node("MatMul", query, self._constant(keys_by_head)), 1, heads, self._hidden)
        scores = self._node("FusedMatMul", probes, states, domain=_RUNTIME_OPERATORS, transB=1)
        mixed = self._reshape(self._node("MatMul", self._node("Softmax", scores), states), heads, 1, self._hidden)
        values_by_head = values.reshape(self._hidden, heads, width).transpose(1, 0, 2)
        attended = self._reshape(self._node("MatMul", mixed, self._constant(values_by_head)), 1, 1, self._hidden)
        return self._node("Add", attended, self._constant(value_bias))

    def _linear(self, states: str, matrix: Matrix, bias: Matrix, quantize: bool) -> str:
        offsets = self._constant(bias)
        if not quantize:
            return self._node("Add", self._node("MatMul", states, self._constant(matrix)), offsets)
        scales = np.maximum(np.abs(matrix).max(axis=0), np.float32(1e-12)) / np.float32(_LARGEST_WEIGHT)
        quantized = self._constant(np.rint(matrix / scales).astype(np.int8))
        return self._node(
            "DynamicQuantizeMatMul", states, quantized, self._constant(scales), "", offsets, domain=_RUNTIME_OPERATORS
        )

    def _dense(self, name: str) -> tuple[Matrix, Matrix]:
        return self._weights[f"{name}.weight"].T, self._weights[f"{name}.bias"]

    def _reshape(self, tensor: str, *shape: int) -> str:
        return self._node("Reshape", tensor, self._constant(np.array(shape)))

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name
