"""MPNet: BERT's layers, with a learnt bias on attention by the distance between tokens."""

from typing import TYPE_CHECKING

import numpy as np

from shortlist.models.local.architectures.bert import Bert
from shortlist.models.local.architectures.protocol import Config

if TYPE_CHECKING:
    from shortlist.models.local.graph import Graph

# transformers fixes these, whatever the configuration says.
_FIRST_POSITION = 2
_BUCKETS_EACH_WAY = 16
_FARTHEST = 128


class MpNet(Bert):
    _PROJECTIONS = ("attention.attn.q", "attention.attn.k", "attention.attn.v")
    _ATTENTION_OUTPUT = "attention.attn.o"
    _ATTENTION_NORM = "attention.LayerNorm"
    _CLASSIFIER = ("classifier.dense", "classifier.out_proj")

    def __init__(self, config: Config) -> None:
        super().__init__(config, _FIRST_POSITION)

    def _with_types(self, graph: Graph, places: str, types: str) -> str:
        return places

    def _attention_bias(self, graph: Graph, positions: str) -> str:
        buckets = [_bucket(offset) for offset in range(-self.positions, self.positions)]
        by_offset = graph.weights["encoder.relative_attention_bias.weight"][buckets].T[None]
        indexes = graph.node("Add", graph.offsets(positions), graph.constant(self.positions))
        return graph.node("Gather", graph.constant(by_offset), indexes, axis=2)


def _bucket(offset: int) -> int:
    """T5's: half of the buckets hold one distance each, and the rest widen logarithmically."""
    distance, exact = abs(offset), _BUCKETS_EACH_WAY // 2
    if distance >= exact:
        share = np.log2(distance / exact) / np.log2(_FARTHEST / exact)
        distance = min(exact + int(share * exact), _BUCKETS_EACH_WAY - 1)
    return distance + (_BUCKETS_EACH_WAY if offset > 0 else 0)
