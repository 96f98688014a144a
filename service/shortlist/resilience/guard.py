"""The one wrapper around a call to a dependency: breaker, span, timing and the degradation to report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from opentelemetry.trace import Span, SpanKind

from shortlist.resilience.breaker import Breaker, BreakerSettings
from shortlist.resilience.deadline import NO_DEADLINE, Deadline
from shortlist.telemetry import signals
from shortlist.values.errors import DependencyError, Reason, ShortlistError
from shortlist.values.results import Degradation, Report

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Attempt:
    """Set `error` to report a call that returned only a part of what was asked."""

    span: Span
    error: DependencyError | None = None


class Guard:
    """One dependency's breaker and signals, for one stage."""

    def __init__(self, stage: str, dependency: str, breaker: BreakerSettings, *, in_process: bool, owner: str = ""):
        """`owner` tells apart, in metrics and logs, dependencies that callers know by one name."""
        self.stage = stage
        self.dependency = dependency
        self._label = f"{owner}/{dependency}" if owner else dependency
        self._labels = {signals.STAGE: stage, signals.DEPENDENCY: self._label}
        self._breaker = Breaker(stage, self._label, breaker)
        self._kind = SpanKind.INTERNAL if in_process else SpanKind.CLIENT

    @contextmanager
    def attempt(
        self,
        span_name: str,
        attributes: signals.Attributes,
        report: Report | None = None,
        deadline: Deadline = NO_DEADLINE,
        *,
        cached: bool = False,
    ) -> Iterator[Attempt]:
        """Any failure leaves as a `DependencyError`, already added to `report`. A `cached` answer needs no permit."""
        started = monotonic()
        attributes = {**self._labels, **attributes, signals.BREAKER_STATE: self._breaker.state}
        with signals.span(span_name, attributes, self._kind) as span:
            attempt, permit, returned = Attempt(span), None, False
            try:
                permit = None if cached else self._breaker.admit(deadline.remaining)
                yield attempt
                returned = True
            except DependencyError as error:
                attempt.error = error
                raise
            except ShortlistError:
                raise
            except Exception as error:
                log.exception("%s %s crashed", self.stage, self._label, extra={"topic": self._label})
                attempt.error = DependencyError(Reason.UNAVAILABLE, f"it failed with {type(error).__name__}")
                raise attempt.error from None
            finally:
                if permit and attempt.error and attempt.error.is_dependency_fault:
                    self._breaker.failed(permit, attempt.error.retry_after, attempt.error.waited)
                elif permit and returned:
                    self._breaker.succeeded(permit)
                elif permit:
                    self._breaker.abandoned(permit)
                self._record(attempt, report, monotonic() - started)
                # The error's traceback holds this frame, and the cycle would keep the whole request in memory.
                attempt.error = None

    def retire(self) -> None:
        self._breaker.retire()

    def degrade(self, report: Report, error: DependencyError) -> None:
        report_degradation(report, Degradation(self.stage, self.dependency, error.reason, str(error)), self._label)

    def count_tokens(self, attempt: Attempt, tokens: int) -> None:
        if tokens:
            attempt.span.set_attribute(signals.INPUT_TOKENS, tokens)
            signals.tokens.add(tokens, self._labels)

    def _record(self, attempt: Attempt, report: Report | None, seconds: float) -> None:
        error = attempt.error
        if error is None:
            signals.stage_duration.record(seconds, self._labels)
            return
        signals.stage_duration.record(seconds, {**self._labels, signals.ERROR_TYPE: error.reason.value})
        error.dependency = f"{self.stage} {self.dependency!r}"
        signals.mark_failed(attempt.span, error.reason.value)
        if error.reason not in (Reason.CIRCUIT_OPEN, Reason.DEADLINE):
            topic = {"topic": (self.stage, self._label, error.reason)}
            log.warning("%s %s: %s: %s", self.stage, self._label, error.reason, error, extra=topic)
        if report:
            self.degrade(report, error)


def report_degradation(report: Report, degradation: Degradation, label: str = "") -> None:
    """`label` names the dependency in metrics, where that differs from what callers are told."""
    if degradation not in report.degradations:
        report.degradations.append(degradation)
        labels = {signals.STAGE: degradation.stage, signals.DEPENDENCY: label or degradation.dependency}
        signals.degradations.add(1, {**labels, signals.REASON: degradation.reason.value})


class timed:  # noqa: N801
    """Where a stage runs several times side by side, once for each query variant, the longest counts."""

    __slots__ = ("_seconds", "_stage", "_started")

    def __init__(self, report: Report, stage: str) -> None:
        self._seconds, self._stage = report.seconds, stage

    def __enter__(self) -> None:
        self._started = monotonic()

    def __exit__(self, *_: object) -> None:
        self._seconds[self._stage] = max(self._seconds.get(self._stage, 0), monotonic() - self._started)
