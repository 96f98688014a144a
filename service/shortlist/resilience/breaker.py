"""A circuit breaker for asyncio, with pybreaker as its state machine.

pybreaker holds a lock around the call it guards, so no I/O runs inside it: a call is admitted, awaited, and only its
outcome is replayed through pybreaker.
"""

import logging
import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

import pybreaker
from pydantic import Field

from shortlist.resilience import budgets
from shortlist.resilience.deadline import Clock
from shortlist.telemetry import signals
from shortlist.values.errors import DependencyError, Reason
from shortlist.values.settings import Section

log = logging.getLogger(__name__)

_LONGEST_RETRY_AFTER_S = 60.0


class BreakerSettings(Section):
    failures: int = Field(5, ge=1)
    reset_after_s: float = Field(10, gt=0)
    failure_rate: float = Field(0.5, gt=0, le=1)
    window: int = Field(20, ge=1)


@dataclass(slots=True)
class Permit:
    """Ties an outcome to the state in which its call was admitted."""

    epoch: int


class Breaker(pybreaker.CircuitBreakerListener):
    """One dependency's breaker, for the event loop only. `succeeded`, `failed` or `abandoned` follows each `admit`."""

    def __init__(self, stage: str, dependency: str, settings: BreakerSettings, clock: Clock = monotonic) -> None:
        self._clock = clock
        self._name = f"{stage} {dependency}"
        self._labels = {signals.STAGE: stage, signals.DEPENDENCY: dependency}
        self._settings = settings
        self._machine = pybreaker.CircuitBreaker(settings.failures, listeners=[self], throw_new_error_on_trip=False)
        self._recent_failures: deque[bool] = deque(maxlen=max(settings.window, settings.failures))
        self._epoch = 0
        self._probe_at = 0.0
        self._probing = False
        self._longest_failed_wait = 0.0
        signals.breaker_open.add(0, self._labels)

    @property
    def state(self) -> str:
        return self._machine.current_state

    def admit(self, seconds_left: float = math.inf) -> Permit:
        """A breaker that only impatient callers opened is open only to callers as impatient."""
        if budgets.is_more_patient(seconds_left, self._longest_failed_wait):
            return Permit(self._epoch)
        if self.state == pybreaker.STATE_OPEN and self._clock() >= self._probe_at:
            self._machine.half_open()
        if self.state == pybreaker.STATE_OPEN or self._probing:
            wait = max(self._probe_at - self._clock(), 0)
            raise DependencyError(Reason.CIRCUIT_OPEN, "its breaker is open after repeated failures", retry_after=wait)
        self._probing = self.state == pybreaker.STATE_HALF_OPEN
        return Permit(self._epoch)

    def succeeded(self, permit: Permit) -> None:
        if permit.epoch == self._epoch:
            self._recent_failures.append(False)
            if self.state == pybreaker.STATE_OPEN:
                self._machine.close()
            if self._machine.fail_counter or self.state != pybreaker.STATE_CLOSED:
                self._machine.call(lambda: None)
            self._longest_failed_wait = 0

    def failed(self, permit: Permit, retry_after: float | None = None, waited: float = math.inf) -> None:
        if permit.epoch != self._epoch:
            return
        self._longest_failed_wait = max(self._longest_failed_wait, waited)
        if self.state == pybreaker.STATE_OPEN:
            return
        self._recent_failures.append(True)
        with suppress(_ReplayedError):
            self._machine.call(_fail)
        window = self._recent_failures
        if len(window) == window.maxlen and sum(window) >= self._settings.failure_rate * len(window):
            self._machine.open()
        if self.state == pybreaker.STATE_OPEN and retry_after:
            self._probe_at = max(self._probe_at, self._clock() + min(retry_after, _LONGEST_RETRY_AFTER_S))

    def abandoned(self, permit: Permit) -> None:
        """The call showed nothing of the dependency's health. If it was the probe, the next call is."""
        if permit.epoch == self._epoch:
            self._probing = False

    def retire(self) -> None:
        """Closes it for good, so that the metrics do not show it open for ever."""
        if self.state != pybreaker.STATE_CLOSED:
            self._machine.close()
        self._machine.remove_listener(self)

    def state_change(
        self,
        cb: pybreaker.CircuitBreaker,
        old_state: pybreaker.CircuitBreakerState | None,
        new_state: pybreaker.CircuitBreakerState,
    ) -> None:
        self._epoch += 1
        self._probing = False
        self._recent_failures.clear()
        if new_state.name == pybreaker.STATE_OPEN:
            self._probe_at = self._clock() + self._settings.reset_after_s
        was_closed = old_state is None or old_state.name == pybreaker.STATE_CLOSED
        signals.breaker_open.add(was_closed - (new_state.name == pybreaker.STATE_CLOSED), self._labels)
        signals.breaker_transitions.add(1, {**self._labels, signals.BREAKER_STATE: new_state.name})
        log.info("the breaker of %s is %s", self._name, new_state.name)


class _ReplayedError(Exception):
    pass


def _fail() -> None:
    raise _ReplayedError
