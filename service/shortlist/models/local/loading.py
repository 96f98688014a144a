"""Loads a model in the background, once, while requests wait only as long as they can."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from shortlist.models.local import checkpoint
from shortlist.models.local.spec import ModelSpec, Task, read_blueprint
from shortlist.models.settings import Precision
from shortlist.resilience.deadline import Deadline
from shortlist.resilience.memory import release_free_memory
from shortlist.values.errors import DependencyError, Reason, SetupError

if TYPE_CHECKING:
    from shortlist.models.local.encoder import Encoder

log = logging.getLogger(__name__)

_RETRY_AFTER_S = 5.0


class LazyEncoder:
    """`check` may refuse a model that would load."""

    def __init__(
        self,
        model: str,
        task: Task,
        precision: Precision,
        cache: Path,
        check: Callable[[ModelSpec], None] = lambda _: None,
    ) -> None:
        if checkpoint.is_folder(model):
            # A folder that cannot work is refused at start, not on first use.
            check(read_blueprint(model, checkpoint.fetch(model), task).spec)
        self._check = check
        self._model = model
        self._task = task
        self._precision = precision
        self._cache = cache
        self._loading: Future[Encoder] | None = None
        self._retry_at = float("inf")
        self.loaded: Encoder | None = None

    def start(self) -> Future[Encoder]:
        if self._loading is None or monotonic() >= self._retry_at:
            self._retry_at = float("inf")
            self._loading = Future()
            # Running, so that one waiter's cancellation does not cancel it for the others.
            self._loading.set_running_or_notify_cancel()
            threading.Thread(target=self._load, args=(self._loading,), name="model-loader", daemon=True).start()
        return self._loading

    async def ready(self, deadline: Deadline) -> Encoder:
        if self.loaded:
            return self.loaded
        try:
            async with asyncio.timeout(deadline.timeout):
                return await asyncio.wrap_future(self.start())
        except TimeoutError:
            raise DependencyError(Reason.LOADING, "the model is still loading") from None
        except SetupError as error:
            raise DependencyError(Reason.UNAVAILABLE, str(error)) from None

    def _load(self, loading: Future[Encoder]) -> None:
        started = monotonic()
        try:
            # Imported here because ONNX Runtime is slow to import, and a server may have no local model.
            from shortlist.models.local.conversion import converted_folder
            from shortlist.models.local.encoder import Encoder

            encoder = Encoder(converted_folder(self._model, self._task, self._precision, self._cache))
            self._check(encoder.spec)
            # Parsing a tokenizer leaves a few hundred megabytes free but held.
            release_free_memory()
            self.loaded = encoder
        except Exception as error:
            self._retry_at = monotonic() + _RETRY_AFTER_S
            failure = error if isinstance(error, SetupError) else SetupError(f"cannot load {self._model}: {error}")
            log.error("%s", failure, extra={"topic": self._model})
            loading.set_exception(failure)
        else:
            log.info("loaded %s in %.1f s", self._model, monotonic() - started)
            loading.set_result(self.loaded)
