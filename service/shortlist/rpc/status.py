"""The one mapping from errors to gRPC statuses, with google.rpc details."""

import logging
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_status import rpc_status

from shortlist.values import errors
from shortlist.values.errors import DependencyError, Reason

log = logging.getLogger(__name__)

DOMAIN = "shortlist"

_RETRY_AFTER_OVERLOAD_S = 0.5
_MESSAGE_CHARACTERS = 1_000
_STATUSES: dict[type[Exception], tuple[StatusCode, str]] = {
    errors.InvalidArgumentError: (StatusCode.INVALID_ARGUMENT, "INVALID_ARGUMENT"),
    errors.NotFoundError: (StatusCode.NOT_FOUND, "COLLECTION_NOT_FOUND"),
    errors.AlreadyExistsError: (StatusCode.ALREADY_EXISTS, "COLLECTION_EXISTS"),
    errors.EmbedderMismatchError: (StatusCode.FAILED_PRECONDITION, "EMBEDDER_MISMATCH"),
    errors.AttachedError: (StatusCode.FAILED_PRECONDITION, "COLLECTION_ATTACHED"),
    errors.UnauthenticatedError: (StatusCode.UNAUTHENTICATED, "KEY_INVALID"),
    errors.PermissionDeniedError: (StatusCode.PERMISSION_DENIED, "KEY_OUT_OF_SCOPE"),
    errors.OverloadedError: (StatusCode.RESOURCE_EXHAUSTED, "OVERLOADED"),
    errors.ReplyTooLargeError: (StatusCode.RESOURCE_EXHAUSTED, "REPLY_TOO_LARGE"),
    errors.DiskFullError: (StatusCode.RESOURCE_EXHAUSTED, "DISK_FULL"),
    errors.UnavailableError: (StatusCode.UNAVAILABLE, "RECALL_UNAVAILABLE"),
    errors.DeadlineExceededError: (StatusCode.DEADLINE_EXCEEDED, "DEADLINE"),
}


def status_of(error: Exception) -> grpc.Status:
    retry_after = None
    if isinstance(error, DependencyError):
        code = StatusCode.DEADLINE_EXCEEDED if error.reason is Reason.DEADLINE else StatusCode.UNAVAILABLE
        reason, retry_after = f"DEPENDENCY_{error.reason.name}", error.retry_after
        message = f"{error.dependency or 'a dependency'} failed: {error}"
    elif type(error) in _STATUSES:
        (code, reason), message = _STATUSES[type(error)], str(error)
        retry_after = _RETRY_AFTER_OVERLOAD_S if isinstance(error, errors.OverloadedError) else None
    else:
        log.error("a call failed unexpectedly", exc_info=error)
        code, reason, message = StatusCode.INTERNAL, "INTERNAL", "internal error; the server's log has the cause"
    message = message[:_MESSAGE_CHARACTERS]
    details: list[Any] = [error_details_pb2.ErrorInfo(reason=reason, domain=DOMAIN)]
    if isinstance(error, errors.ShortlistError) and error.field:
        violation = {"field": error.field, "description": message.removeprefix(f"{error.field}: ")}
        details.append(error_details_pb2.BadRequest(field_violations=[violation]))
    if retry_after:
        details.append(error_details_pb2.RetryInfo())
        details[-1].retry_delay.FromMilliseconds(round(retry_after * 1000))
    status = status_pb2.Status(code=code.value[0], message=message)
    for detail in details:
        status.details.add().Pack(detail)
    converted: grpc.Status = rpc_status.to_status(status)
    return converted
