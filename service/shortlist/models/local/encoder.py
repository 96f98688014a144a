"""Runs a converted model on one sequence at a time, on the calling thread."""

import hashlib
import json
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import CompiledTokenizer, Tokenizer

from shortlist.models.local.checkpoint import TOKENIZER, Architecture
from shortlist.models.local.conversion import ARCHITECTURE, GRAPH, PLACES, WORDS
from shortlist.values.vectors import Matrix

_tokenizers: dict[bytes, CompiledTokenizer] = {}
_compiling = threading.Lock()


class Encoder:
    """A converted model and its tokenizer, ready to run."""

    def __init__(self, folder: Path) -> None:
        self.architecture = Architecture(**json.loads((folder / ARCHITECTURE).read_bytes()))
        self._tokenizer = _shared_tokenizer(folder / TOKENIZER)
        # Mapped, not read: a multilingual vocabulary is most of a model, and most of it is never used.
        self._words = np.asarray(np.load(folder / WORDS, mmap_mode="r"))
        self._places = np.load(folder / PLACES)
        self._session = _single_threaded_session(folder / GRAPH)
        empty_pair = self._tokenizer.encode(("", ""))
        self._start, *self._separator, self._end = empty_pair.ids
        self._second_type = min(empty_pair.type_ids[-1], len(self._places) - 1)

    @property
    def dimensions(self) -> int:
        return int(self._words.shape[1])

    @property
    def positions(self) -> int:
        """The longest sequence that the weights allow, markers included."""
        return int(self._places.shape[1])

    @property
    def pair_markers(self) -> int:
        return len(self._separator) + 2

    def tokenize(self, text: str) -> list[int]:
        """A literal `[SEP]` or `</s>` in the text stays text."""
        text = text.lower() if self.architecture.lower_case else text
        return self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True).ids

    def states(self, tokens: Sequence[int]) -> Matrix:
        return self._run([self._start, *tokens, self._end], len(tokens) + 2)

    def logit(self, first: Sequence[int], second: Sequence[int]) -> float:
        opening = [self._start, *first, *self._separator]
        return float(self._run([*opening, *second, self._end], len(opening)).item())

    def _run(self, tokens: list[int], second_starts: int) -> Matrix:
        embeddings = self._words[tokens].astype(np.float32, copy=False)
        embeddings[:second_starts] += self._places[0, :second_starts]
        embeddings[second_starts:] += self._places[self._second_type, second_starts : len(tokens)]
        result: Matrix = self._session.run(None, {"embeddings": embeddings[None]})[0][0]
        return result


def _shared_tokenizer(file: Path) -> CompiledTokenizer:
    """The XLM-R vocabulary takes 300 MB, and both multilingual models have it."""
    key = hashlib.sha256(file.read_bytes()).digest()
    with _compiling:
        if key not in _tokenizers:
            _tokenizers[key] = Tokenizer.from_file(str(file)).compile()
        return _tokenizers[key]


def _single_threaded_session(graph: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # A memory plan is kept for each input length, and lengths hardly repeat.
    options.enable_mem_pattern = False
    # The fused kernel is slower than the two operators that it replaces.
    return onnxruntime.InferenceSession(
        graph, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )
