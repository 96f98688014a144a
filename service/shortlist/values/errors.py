"""Errors that callers may see. No message holds a secret or a document's text."""

import math
from collections.abc import Iterable
from enum import StrEnum


class ShortlistError(Exception):
    """`field` is the path of the request field at fault, when there is one."""

    def __init__(self, message: str, *, field: str = "") -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.field = field


class InvalidArgumentError(ShortlistError):
    pass


class NotFoundError(ShortlistError):
    pass


class AlreadyExistsError(ShortlistError):
    pass


class NoSuchFileError(ShortlistError):
    pass


class PathTakenError(ShortlistError):
    pass


class BadInputError(ShortlistError):
    """A row or a file that cannot be used. Line 0 stands for the whole file."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class NameClashError(ShortlistError):
    """Two stores each have a collection of one name."""


class EmbedderMismatchError(ShortlistError):
    """The configured embedder is not the one that made a collection's vectors."""


class AttachedError(ShortlistError):
    """An attached collection can only be searched and read."""


class ReindexError(ShortlistError):
    """A reindex is in progress where none may be, or the other way round."""


class TakenAwayError(ShortlistError):
    """A reindex was cancelled, or another server has taken it over."""


class UnauthenticatedError(ShortlistError):
    pass


class PermissionDeniedError(ShortlistError):
    pass


class OverloadedError(ShortlistError):
    pass


class TooLargeError(ShortlistError):
    """A request, or the memory that it needs, is over a limit however idle the server is."""


class ReplyTooLargeError(ShortlistError):
    pass


class SlowUploadError(ShortlistError):
    pass


class DiskFullError(ShortlistError):
    pass


class UnavailableError(ShortlistError):
    pass


class RejectedError(ShortlistError):
    """Every channel refused the request, and would again."""


class DeadlineExceededError(ShortlistError):
    pass


class SetupError(ShortlistError):
    """The configuration, a model or the data folder cannot be used as it is."""


class Reason(StrEnum):
    """Why a dependency did not do all that was asked of it."""

    TIMEOUT = "timeout"
    CIRCUIT_OPEN = "circuit_open"
    RATE_LIMITED = "rate_limited"
    UNAUTHORIZED = "unauthorized"
    BAD_REPLY = "bad_reply"
    UNAVAILABLE = "unavailable"
    LOADING = "loading"
    OVERLOADED = "overloaded"
    DEADLINE = "deadline"
    REJECTED = "rejected"
    INCOMPLETE = "incomplete"


_DEPENDENCY_FAULTS = {Reason.TIMEOUT, Reason.RATE_LIMITED, Reason.UNAUTHORIZED, Reason.BAD_REPLY, Reason.UNAVAILABLE}


class DependencyError(Exception):
    """A model or a store failed. The pipeline turns this into a degradation where it can.

    `waited` is finite for a timeout that shows only that the dependency takes longer than so many seconds.
    """

    def __init__(
        self, reason: Reason, detail: str, *, retry_after: float | None = None, waited: float = math.inf
    ) -> None:
        super().__init__(detail)
        self.reason = reason
        self.retry_after = retry_after
        self.waited = waited
        self.dependency = ""

    @property
    def is_dependency_fault(self) -> bool:
        """False when the cause is the caller's input or deadline, or our own queues."""
        return self.reason in _DEPENDENCY_FAULTS


def quoted(name: str) -> str:
    """Quotes a caller's value, cut short: gRPC replaces a status whose details are too long."""
    return repr(name if len(name) <= 80 else name[:80] + "…")


def unknown_name(field: str, name: str, known: Iterable[str]) -> InvalidArgumentError:
    return InvalidArgumentError(f"{quoted(name)} is unknown; choose from {', '.join(map(quoted, known))}", field=field)
