"""One engine, with the timeouts and the queue that every call to it goes through."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module

from shortlist.resilience.adaptive_timeout import AdaptiveTimeout
from shortlist.resilience.deadline import NO_DEADLINE, Caller
from shortlist.resilience.slots import FairSlots
from shortlist.stores.engines.protocol import Engine
from shortlist.stores.engines.settings import WRITERS, EngineSettings
from shortlist.stores.protocol import Search
from shortlist.values.errors import DependencyError, Reason, SetupError
from shortlist.values.filters import OneOf, leaves_of

_LONGEST_WAIT_S = 2.0
_USUAL_CONDITIONS = 8
# Of a request's values and principals, its hits, or its query's characters.
_USUAL_SIZE = 200
_NOBODY = Caller("", NO_DEADLINE)
# Each has a function `open_engine`.
_MODULES = {
    "opensearch": "lucene.opensearch",
    "elasticsearch": "lucene.elasticsearch",
    "postgres": "postgres.engine",
    "qdrant": "qdrant.engine",
}


class EngineConnection:
    """`client`, `owned` and `attach` make the calls, and `read`, `search` and `write` run them."""

    def __init__(self, name: str, settings: EngineSettings) -> None:
        engine = _open_engine(name, settings)
        self.client, self.owned, self.attach = engine.client, engine.owned, engine.attach
        self.prefix = settings.prefix
        self._timeouts = defaultdict[str, AdaptiveTimeout](lambda: AdaptiveTimeout(settings.timeout_ms / 1000))
        self._write_timeouts = AdaptiveTimeout(settings.write_timeout_ms / 1000)
        self.breaker = settings.breaker
        readers = settings.max_concurrency
        self._readers = FairSlots(f"store/{name}", readers, _LONGEST_WAIT_S, reserved=readers // 4)
        self._writers = FairSlots(f"store/{name}/write", WRITERS, settings.write_timeout_ms / 1000)

    async def read[T](self, operation: str, call: Callable[[], Awaitable[T]], caller: Caller = _NOBODY) -> T:
        """Each `operation` has its own usual latency."""
        async with self._readers.hold(caller):
            return await self._timeouts[operation].wait_for(partial(self._translating, call), caller.deadline)

    async def search[T](self, operation: str, call: Callable[[], Awaitable[T]], search: Search, query: str = "") -> T:
        """A request's read. That a costly one is slow says nothing of the engine, so no breaker counts it."""
        caller = Caller(search.scope.tenant, search.deadline)
        if not _is_costly(search, query):
            return await self.read(operation, call, caller)
        try:
            return await self.read(f"costly {operation}", call, caller)
        except DependencyError as error:
            if error.reason is Reason.TIMEOUT:
                raise DependencyError(Reason.DEADLINE, str(error)) from None
            raise

    async def write[T](self, call: Callable[[], Awaitable[T]], tenant: str = "") -> T:
        async with self._writers.hold(Caller(tenant, NO_DEADLINE)):
            return await self._write_timeouts.wait_for(partial(self._translating, call), NO_DEADLINE)

    async def _translating[T](self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            return await call()
        except DependencyError:
            raise
        except Exception as error:
            if failure := self.client.failure(error):
                raise failure from None
            raise


def _is_costly(search: Search, query: str) -> bool:
    leaves = list(leaves_of(search.scope.filter)) if search.scope.filter else []
    values = len(search.scope.principals or ()) + sum(len(leaf.values) for leaf in leaves if isinstance(leaf, OneOf))
    return len(leaves) > _USUAL_CONDITIONS or max(values, search.limit, len(query)) > _USUAL_SIZE


def _open_engine(name: str, settings: EngineSettings) -> Engine:
    try:
        # Imported only now, since each needs its own extra.
        engine: Engine = import_module(f"shortlist.stores.engines.{_MODULES[settings.kind]}").open_engine(settings)
        return engine
    except ImportError:
        raise SetupError(f"stores.{name} needs Shortlist to be installed with its [{settings.kind}] extra") from None
    except (ValueError, OSError, RuntimeError) as error:
        raise SetupError(f"stores.{name}: {error}") from None
