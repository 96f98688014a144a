"""What conversion needs of an architecture."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from shortlist.values.errors import SetupError

if TYPE_CHECKING:
    from shortlist.models.local.graph import Graph

Config = Mapping[str, Any]

ACTIVATIONS = ("gelu", "silu", "relu", "tanh", "sigmoid", "identity")


class Architecture(Protocol):
    """Made from a checkpoint's `config.json`, and raises `SetupError` for a setting that it cannot honour."""

    @property
    def word_table(self) -> str:
        """The name of the weights that hold a vector for each token of the vocabulary."""

    @property
    def positions(self) -> int:
        """The longest sequence that the weights allow, markers included."""

    @property
    def classifier_pooling(self) -> str: ...

    def encode(self, graph: Graph, words: str, types: str, *, first_token_only: bool) -> str:
        """From the [1, tokens, hidden] word vectors of one unpadded sequence to its last states.

        `types` says for each token which text of a pair it belongs to.
        """

    def classify(self, graph: Graph, pooled: str) -> str:
        """From a pooled state to a logit for each label."""


def setting(config: Config, key: str, default: Any, supported: Collection[Any]) -> Any:
    if (value := config.get(key, default)) not in supported:
        raise SetupError(f"sets {key} to {value!r}, which local models do not support")
    return value
