"""Errors of engines, as the pipeline knows them."""

from shortlist.values.errors import DependencyError, Reason


def http_failure(status: int, kind: str = "") -> DependencyError:
    """`kind` is the engine's short name for the error."""
    reasons = {401: Reason.UNAUTHORIZED, 403: Reason.UNAUTHORIZED, 429: Reason.RATE_LIMITED}
    # A missing index or a refused query is one caller's trouble, and must not open the engine's breaker.
    reason = reasons.get(status, Reason.REJECTED if 400 <= status < 500 else Reason.UNAVAILABLE)
    return DependencyError(reason, f"HTTP {status} {kind if kind.isidentifier() else ''}".strip())


def connection_failure(error: Exception) -> DependencyError:
    return DependencyError(Reason.UNAVAILABLE, f"the connection failed ({type(error).__name__})")
