"""The entry point, which turns every expected error into one line."""

import io
import os
import sys

from shortlist.cli.commands import app
from shortlist.values.errors import ShortlistError


def main() -> None:
    # Set before NumPy, faiss and gRPC load. Each search is one small product, which extra threads only slow down.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="shortlist")
    except Exception as error:
        sys.exit(f"error: {_explain(error)}")


def _explain(error: Exception) -> str:
    import grpc

    from shortlist.client import field_violation

    if isinstance(error, grpc.RpcError):
        if error.code() is grpc.StatusCode.UNAVAILABLE and not error.trailing_metadata():
            return (
                f"cannot reach the server; is `shortlist serve` running there, and does it use TLS? ({error.details()})"
            )
        field = field_violation(error).field
        hints = {
            grpc.StatusCode.UNAUTHENTICATED: "; this command sends the key in SHORTLIST_API_KEY",
            grpc.StatusCode.FAILED_PRECONDITION: "; pass --vector-space" if field == "vector_space" else "",
            grpc.StatusCode.PERMISSION_DENIED: "; pass --tenant" if field == "tenant" else "",
        }
        return f"{error.details()}{hints.get(error.code(), '')} ({error.code().name})"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, UnicodeEncodeError):
        return "an argument is not valid text in this terminal's encoding"
    if isinstance(error, ShortlistError):
        return str(error)
    raise error
