"""Writes an ONNX graph one operator at a time, taking its constants from a checkpoint's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from shortlist.values.vectors import Matrix

_RUNTIME_OPERATORS = "com.microsoft"
# Seven bits: with eight, pairs of products overflow 16 bits on processors that have AVX2 but no VNNI.
_LARGEST_WEIGHT = 63

# A matrix that multiplies from the right, and its bias if it has one.
Dense = tuple[Matrix, Matrix | None]


class Graph:
    """Tensors are passed around by name. With `int8`, products are quantized unless they ask to be exact."""

    def __init__(self, weights: Mapping[str, Matrix], *, int8: bool) -> None:
        self.weights = weights
        self.int8 = int8
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._quantized: dict[str, list[str]] = {}

    def input(self, name: str, dtype: type[np.generic], *shape: int | str) -> str:
        self._inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        )
        return name

    def constant(self, values: ArrayLike) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, order="C"), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def runtime_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """One of ONNX Runtime's own operators."""
        return self.node(operator, *inputs, domain=_RUNTIME_OPERATORS, **attributes)

    def reshape(self, tensor: str, *shape: int) -> str:
        return self.node("Reshape", tensor, self.constant(shape))

    def first(self, tensor: str, count: int | None, axis: int = 1) -> str:
        """At most `count` entries along an axis, or all of them for None."""
        if count is None:
            return tensor
        return self.node("Slice", tensor, self.constant([0]), self.constant([count]), self.constant([axis]))

    def positions(self, states: str) -> str:
        """0, 1, 2 and so on, one for each token."""
        count = self.node("Gather", self.node("Shape", states), self.constant(1))
        return self.node("Range", self.constant(0), count, self.constant(1))

    def offsets(self, positions: str) -> str:
        """For each token, how far after it each other token is."""
        return self.node("Sub", self.reshape(positions, 1, -1), self.reshape(positions, -1, 1))

    def dense(self, name: str) -> Dense:
        return self.weights[f"{name}.weight"].T, self.weights.get(f"{name}.bias")

    def linear(self, states: str, dense: Dense, *, exact: bool = False) -> str:
        matrix, bias = dense
        if exact or not self.int8:
            return self.add_bias(self.node("MatMul", states, self.constant(matrix)), bias)
        scales = np.maximum(np.abs(matrix).max(axis=0), np.float32(1e-12)) / np.float32(_LARGEST_WEIGHT)
        weights = self.constant(np.rint(matrix / scales).astype(np.int8))
        quantized, scale, zero = self._quantize(states)
        biases = [] if bias is None else ["", self.constant(bias)]
        inputs = (quantized, weights, scale, self.constant(scales), zero, *biases)
        return self.runtime_node("MatMulIntegerToFloat", *inputs)

    def add_bias(self, states: str, bias: Matrix | None) -> str:
        return states if bias is None else self.node("Add", states, self.constant(bias))

    def layer_norm(self, states: str, name: str, epsilon: float) -> str:
        parts = [self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")]
        constants = [self.constant(part) for part in parts if part is not None]
        return self.node("LayerNormalization", states, *constants, epsilon=epsilon)

    def activate(self, states: str, activation: str) -> str:
        """`activation` is one of `ACTIVATIONS`."""
        if activation == "silu":
            return self.runtime_node("QuickGelu", states, alpha=1.0)
        if activation == "gelu" and self.int8:
            # Its tanh form is quicker, and differs by far less than rounding to int8 does.
            return self.runtime_node("FastGelu", states)
        return self.node(activation.capitalize(), states)

    def serialize(self, result: str) -> bytes:
        self._nodes.append(helper.make_node("Identity", [result], ["result"]))
        output = helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "model", self._inputs, [output], self._constants)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(_RUNTIME_OPERATORS, 1)]
        serialized: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
        return serialized

    def _quantize(self, states: str) -> list[str]:
        """The bytes, their scale and their zero. Products of the same states share them."""
        if states not in self._quantized:
            self._quantized[states] = outputs = [f"{states}.{part}" for part in ("bytes", "scale", "zero")]
            self._nodes.append(helper.make_node("DynamicQuantizeLinear", [states], outputs))
        return self._quantized[states]
