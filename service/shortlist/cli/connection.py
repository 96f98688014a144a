"""Finds the server that a command should call, or starts a private one."""

import asyncio
import os
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from shortlist import data_folder
from shortlist.cli.options import Target
from shortlist.client import Client
from shortlist.values.addresses import split_address
from shortlist.values.errors import SetupError

if TYPE_CHECKING:
    from shortlist.config import Config

_STARTUP_WAIT_S = 120
_OPTIONS = [("grpc.max_receive_message_length", -1)]


@contextmanager
def connect(target: Target, *, may_start: bool = True, may_create: bool = False) -> Iterator[Client]:
    """`may_start` allows a private server, and `may_create` lets it make the data folder."""
    if target.server and target.server.startswith(("http://", "https://")):
        raise SetupError("--server is HOST:PORT, without http://; add --tls for TLS")
    with ExitStack() as stack:
        if target.server:
            notice, is_own = data_folder.Notice(target.server), False
        else:
            notice, is_own = _local_server(target, may_start, may_create, stack)
        client = stack.enter_context(open_client(notice, target.tls))
        client.has_own_server = is_own
        yield client


def connect_if_there_is_data(target: Target) -> AbstractContextManager[Client | None]:
    from shortlist.config import load_config

    has_data = target.server or target.config or load_config(None, target.data_dir).data_dir.is_dir()
    return connect(target) if has_data else nullcontext()


@contextmanager
def open_client(notice: data_folder.Notice, tls: bool = False) -> Iterator[Client]:
    authority = os.environ.get("SHORTLIST_TLS_CA") or notice.certificate
    if (tls or authority) and not notice.key:
        files = (authority, os.environ.get("SHORTLIST_TLS_KEY"), os.environ.get("SHORTLIST_TLS_CERT"))
        credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
        channel = grpc.secure_channel(notice.address, credentials, _OPTIONS)
    else:
        channel = grpc.insecure_channel(notice.address, [*_OPTIONS, ("grpc.enable_http_proxy", 0)])
    with channel:
        key = notice.key or os.environ.get("SHORTLIST_API_KEY", "").strip()
        yield Client(channel, key)


@contextmanager
def private_server(config: Config) -> Iterator[data_folder.Notice]:
    """A server on a thread of this process, on a free loopback port, behind a key made for the occasion."""
    from shortlist.app.server import running
    from shortlist.gate.settings import ServerSettings

    config = config.model_copy(update={"server": ServerSettings(listen="127.0.0.1:0", shutdown_grace_s=1)})
    key, started, stop = secrets.token_urlsafe(), Future[str](), Future[None]()

    async def serve() -> None:
        try:
            async with running(config, private_key=key) as server:
                started.set_result(server.address)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=(serve(),), name="private-server", daemon=True)
    thread.start()

    def shut_down() -> None:
        stop.set_result(None)
        thread.join()

    def announce_wait() -> None:
        print("waiting for another command that is using this one's server", file=sys.stderr)

    # The server stops first and guests are let in after, so that none finds a server that is about to go.
    with ExitStack() as keeping_guests_out, ExitStack() as stopping:
        stopping.callback(shut_down)
        address = started.result()
        try:
            yield data_folder.Notice(address, key)
        finally:
            keeping_guests_out.enter_context(data_folder.without_guests(config.data_dir, announce_wait))


def _local_server(
    target: Target, may_start: bool, may_create: bool, stack: ExitStack
) -> tuple[data_folder.Notice, bool]:
    """And whether it is this process's own."""
    from shortlist.config import load_config
    from shortlist.telemetry.logs import configure_logging

    config = load_config(target.config, target.data_dir)
    if not may_start and not (data_folder.is_in_use(config.data_dir) and data_folder.read_notice(config.data_dir)):
        raise SetupError(f"no server is serving {config.data_dir}")
    if not may_create and not config.data_dir.is_dir() and not target.config:
        raise SetupError(
            f"there is no data folder at {config.data_dir}; run `shortlist ingest`, or pass --data-dir or --server"
        )
    configure_logging(config.telemetry.log_level, "text")
    give_up_at = time.monotonic() + _STARTUP_WAIT_S
    while time.monotonic() < give_up_at:
        if not data_folder.is_in_use(config.data_dir):
            try:
                return stack.enter_context(private_server(config)), True
            except data_folder.FolderInUseError:
                continue
        if notice := _visit(config.data_dir, stack):
            if target.config and may_start:
                print(
                    f"note: using the server at {notice.address}, with its own configuration",
                    file=sys.stderr,
                )
            host, port = split_address(notice.address)
            address = f"localhost:{port}" if host in ("0.0.0.0", "::") else notice.address
            return data_folder.Notice(address, notice.key, notice.certificate), False
        time.sleep(0.1)
    raise SetupError(f"another process is using {config.data_dir} but is not serving; pass --server")


def _visit(folder: Path, stack: ExitStack) -> data_folder.Notice | None:
    notice = data_folder.read_notice(folder)
    if not notice or not notice.key:
        return notice
    with ExitStack() as visit:
        visit.enter_context(data_folder.visiting(folder))
        # Another command's server may have stopped before the visit began.
        if not data_folder.is_in_use(folder) or data_folder.read_notice(folder) != notice:
            return None
        stack.enter_context(visit.pop_all())
    return notice
