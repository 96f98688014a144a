"""Runs a converted model on one sequence at a time, on the calling thread."""

import hashlib
import json
import threading
from collections.abc import Sequence
from pathlib import Path
from time import thread_time

import numpy as np
import onnxruntime
from tokenizers import CompiledTokenizer, Tokenizer

from shortlist.models.local.checkpoint import TOKENIZER
from shortlist.models.local.conversion import GRAPH, HEAD, SPEC, WORDS
from shortlist.models.local.spec import ModelSpec
from shortlist.values.vectors import Matrix, Vector

_TRIAL_TOKENS = 64

_tokenizers: dict[bytes, CompiledTokenizer] = {}
_compiling = threading.Lock()


class Encoder:
    """A converted model and its tokenizer, ready to run."""

    def __init__(self, folder: Path) -> None:
        self.spec = ModelSpec(**json.loads((folder / SPEC).read_bytes()))
        self._tokenizer = _shared_tokenizer(folder / TOKENIZER)
        # Mapped, not read: a multilingual vocabulary is most of a model, and most of it is never used.
        self._words = np.asarray(np.load(folder / WORDS, mmap_mode="r"))
        self._session = _single_threaded_session(folder / GRAPH)
        self._head = _single_threaded_session(folder / HEAD)
        empty_pair = self._tokenizer.encode(("", ""))
        self._start, *self._separator, self._end = empty_pair.ids
        self._second_type = empty_pair.type_ids[-1]
        trial = [self._end] * min(_TRIAL_TOKENS, self.spec.positions - 2)
        started = thread_time()
        self.dimensions = len(self.pool(self.states(trial)))
        self.first_seconds_per_token = (thread_time() - started) / len(trial)

    @property
    def pair_markers(self) -> int:
        return len(self._separator) + 2

    def tokenize(self, text: str) -> list[int]:
        """A literal `[SEP]` or `</s>` in the text stays text."""
        text = text.lower() if self.spec.lower_case else text
        return self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True).ids

    def states(self, tokens: Sequence[int]) -> Matrix:
        return self._run([self._start, *tokens, self._end], len(tokens) + 2)

    def pool(self, states: Matrix) -> Vector:
        """The states as one, put through the model's head. A model that pools by its first token gives no others."""
        pooled = states.max(axis=0) if self.spec.pooling == "max" else states.mean(axis=0)
        result: Vector = self._head.run(None, {"pooled": pooled[None]})[0][0]
        return result

    def logit(self, first: Sequence[int], second: Sequence[int]) -> float:
        opening = [self._start, *first, *self._separator]
        logits = self.pool(self._run([*opening, *second, self._end], len(opening)))
        # The softmax of (irrelevant, relevant) is the sigmoid of their difference.
        return float(logits[1] - logits[0] if len(logits) == 2 else logits[0])

    def _run(self, tokens: list[int], second_starts: int) -> Matrix:
        words = self._words[tokens].astype(np.float32, copy=False)
        types = np.zeros(len(tokens), np.int64)
        types[second_starts:] = self._second_type
        result: Matrix = self._session.run(None, {"words": words[None], "types": types})[0][0]
        return result


def _shared_tokenizer(file: Path) -> CompiledTokenizer:
    """The XLM-R vocabulary takes 300 MB, and several models may have it."""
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
