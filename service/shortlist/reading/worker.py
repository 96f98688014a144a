"""The process that reads files. It takes requests from its input until that ends."""

import errno
import os
import pickle
import pkgutil
import resource
import signal
import sys
from contextlib import suppress

from shortlist.values.errors import BadInputError, DiskFullError

# Below the models' threads, which are below the event loop.
_NICENESS = 19


def serve(memory_bytes: int) -> None:
    # Only replies may go to the parent, whatever a parser prints.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # It is refused where a lower limit holds already, and on macOS.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(_NICENESS)
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments, seconds = pickle.load(sys.stdin.buffer)
            # With no handler, this ends the process even inside a parser's native code.
            signal.alarm(seconds)
            reply = _call(function, arguments)
            signal.alarm(0)
            pickle.dump(reply, replies)
            replies.flush()


def _call(function: str, arguments: tuple[object, ...]) -> object:
    try:
        return pkgutil.resolve_name(function)(*arguments)
    except (BadInputError, MemoryError) as error:
        return error
    except UnicodeError:
        return BadInputError("it holds an escape that is not valid text, such as a lone \\ud83d")
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return DiskFullError("the server's disk is full") if is_full else BadInputError("it is damaged")
    except Exception as error:
        # A parser's message may quote the document.
        return BadInputError(f"it is damaged, or is not what its name says ({type(error).__name__})")


if __name__ == "__main__":
    serve(int(sys.argv[1]))
