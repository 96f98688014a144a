"""One server owns a data folder at a time, and leaves word there of how to reach it."""

import dataclasses
import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from shortlist.values.errors import SetupError

_LOCK = "server.lock"
_NOTICE = "server.json"
_GUESTS = "guests.lock"


class FolderInUseError(SetupError):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class Notice:
    """`key` is set only by a command's private server, and lasts only as long as that does."""

    address: str
    key: str = ""
    certificate: str = ""
    http_address: str = ""


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK, thread_local=False)
        # Not at once, since `is_in_use` holds the lock for a moment.
        lock.acquire(timeout=0.5)
    except Timeout:
        raise FolderInUseError(f"another Shortlist process is using {folder}") from None
    except OSError as error:
        raise SetupError(f"cannot use {folder} as the data folder: {error.strerror}") from None
    try:
        (folder / _NOTICE).unlink(missing_ok=True)
        yield
    finally:
        (folder / _NOTICE).unlink(missing_ok=True)
        lock.release()


@contextmanager
def visiting(folder: Path) -> Iterator[None]:
    """Keeps a command's private server on this folder running until the block ends."""
    with _locking_guests(folder, fcntl.LOCK_SH):
        yield


@contextmanager
def without_guests(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Waits until no other command is `visiting`, and lets none in until the block ends."""
    with ExitStack() as stack:
        try:
            stack.enter_context(_locking_guests(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            on_wait()
            stack.enter_context(_locking_guests(folder, fcntl.LOCK_EX))
        yield


@contextmanager
def _locking_guests(folder: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(folder / _GUESTS, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def post_notice(folder: Path, notice: Notice) -> None:
    unfinished = folder / f"{_NOTICE}.unfinished"
    with os.fdopen(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(dataclasses.asdict(notice), file)
    unfinished.replace(folder / _NOTICE)


def is_in_use(folder: Path) -> bool:
    if not (folder / _LOCK).exists():
        return False
    try:
        with FileLock(folder / _LOCK, blocking=False):
            return False
    except Timeout:
        return True


def read_notice(folder: Path) -> Notice | None:
    """None until the folder's server is listening."""
    try:
        return Notice(**json.loads((folder / _NOTICE).read_bytes()))
    except FileNotFoundError:
        return None
