"""The one mapping from errors to google.rpc statuses."""

import logging
from typing import Any

from google.rpc import code_pb2, error_details_pb2, status_pb2

from shortlist.values import errors
from shortlist.values.errors import DependencyError, Reason

log = logging.getLogger(__name__)

DOMAIN = "shortlist"
TOO_LARGE = "REQUEST_TOO_LARGE"
TOO_SLOW = "REQUEST_TOO_SLOW"

_RETRY_AFTER_OVERLOAD_S = 0.5
_MESSAGE_CHARACTERS = 1_000
_STATUSES: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidArgumentError: (code_pb2.INVALID_ARGUMENT, "INVALID_ARGUMENT"),
    errors.NotFoundError: (code_pb2.NOT_FOUND, "COLLECTION_NOT_FOUND"),
    errors.AlreadyExistsError: (code_pb2.ALREADY_EXISTS, "COLLECTION_EXISTS"),
    errors.NoSuchFileError: (code_pb2.NOT_FOUND, "FILE_NOT_FOUND"),
    errors.PathTakenError: (code_pb2.ALREADY_EXISTS, "FILE_EXISTS"),
    errors.NameClashError: (code_pb2.FAILED_PRECONDITION, "COLLECTION_NAME_CLASH"),
    errors.EmbedderMismatchError: (code_pb2.FAILED_PRECONDITION, "EMBEDDER_MISMATCH"),
    errors.AttachedError: (code_pb2.FAILED_PRECONDITION, "COLLECTION_ATTACHED"),
    errors.ReindexError: (code_pb2.FAILED_PRECONDITION, "REINDEX_CONFLICT"),
    errors.UnauthenticatedError: (code_pb2.UNAUTHENTICATED, "KEY_INVALID"),
    errors.PermissionDeniedError: (code_pb2.PERMISSION_DENIED, "KEY_OUT_OF_SCOPE"),
    errors.OverloadedError: (code_pb2.RESOURCE_EXHAUSTED, "OVERLOADED"),
    errors.ReplyTooLargeError: (code_pb2.RESOURCE_EXHAUSTED, "REPLY_TOO_LARGE"),
    errors.TooLargeError: (code_pb2.RESOURCE_EXHAUSTED, TOO_LARGE),
    errors.SlowUploadError: (code_pb2.DEADLINE_EXCEEDED, TOO_SLOW),
    errors.DiskFullError: (code_pb2.RESOURCE_EXHAUSTED, "DISK_FULL"),
    errors.UnavailableError: (code_pb2.UNAVAILABLE, "RECALL_UNAVAILABLE"),
    errors.RejectedError: (code_pb2.FAILED_PRECONDITION, "RECALL_REJECTED"),
    errors.DeadlineExceededError: (code_pb2.DEADLINE_EXCEEDED, "DEADLINE"),
}
# Clients retry UNAVAILABLE, which is the rest.
_DEPENDENCY_CODES = {Reason.DEADLINE: code_pb2.DEADLINE_EXCEEDED, Reason.REJECTED: code_pb2.FAILED_PRECONDITION}


def status_of(error: Exception) -> status_pb2.Status:
    retry_after = None
    if isinstance(error, DependencyError):
        code = _DEPENDENCY_CODES.get(error.reason, code_pb2.UNAVAILABLE)
        reason, retry_after = f"DEPENDENCY_{error.reason.name}", error.retry_after
        message = f"{error.dependency or 'a dependency'} failed: {error}"
    elif type(error) in _STATUSES:
        (code, reason), message = _STATUSES[type(error)], str(error)
        retry_after = _RETRY_AFTER_OVERLOAD_S if isinstance(error, errors.OverloadedError) else None
    else:
        log.error("a call failed unexpectedly", exc_info=error)
        code, reason, message = code_pb2.INTERNAL, "INTERNAL", "internal error; the server's log has the cause"
    message = message[:_MESSAGE_CHARACTERS]
    details: list[Any] = [error_details_pb2.ErrorInfo(reason=reason, domain=DOMAIN)]
    if isinstance(error, errors.ShortlistError) and error.field:
        violation = {"field": error.field, "description": message.removeprefix(f"{error.field}: ")}
        details.append(error_details_pb2.BadRequest(field_violations=[violation]))
    if retry_after:
        details.append(error_details_pb2.RetryInfo())
        details[-1].retry_delay.FromMilliseconds(round(retry_after * 1000))
    status = status_pb2.Status(code=code, message=message)
    for detail in details:
        status.details.add().Pack(detail)
    return status
