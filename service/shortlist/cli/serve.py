"""`shortlist serve`."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import uvloop

from shortlist.app.server import Running, running
from shortlist.config import Config
from shortlist.resilience.memory import return_large_blocks_at_once
from shortlist.telemetry.exporters import exporting
from shortlist.telemetry.logs import UNTHROTTLED, configure_logging
from shortlist.values.errors import SetupError

log = logging.getLogger(__name__)


def run_server(read_config: Callable[[], Config]) -> None:
    # A query gives up the interpreter lock many times, and by default waits 5 ms each time for a write to hand it back.
    sys.setswitchinterval(0.0005)
    return_large_blocks_at_once()
    with suppress(ValueError):  # macOS refuses a limit as high as its own hard one.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    config = read_config()
    configure_logging(config.telemetry.log_level, config.telemetry.log_format)
    with exporting(config.telemetry.metrics_listen):
        uvloop.run(_serve(config, read_config))


async def _serve(config: Config, read_config: Callable[[], Config]) -> None:
    stop, hang_up = asyncio.Event(), asyncio.Event()
    for number, event in ((signal.SIGINT, stop), (signal.SIGTERM, stop), (signal.SIGHUP, hang_up)):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    async with running(config) as server:
        # What exists now lives as long as the process. Left to the collector, it would lengthen every full pass.
        gc.freeze()
        # By default it would run several times in each query, and find nothing.
        gc.set_threshold(10_000)
        log.info("listening on %s, with data in %s", server.address, config.data_dir)
        if server.http_address:
            log.info("serving HTTP on %s", server.http_address)
        reloading = asyncio.create_task(_reload_on(hang_up, server, read_config))
        await stop.wait()
        reloading.cancel()
        log.info("stopping")


async def _reload_on(asked: asyncio.Event, server: Running, read_config: Callable[[], Config]) -> None:
    while await asked.wait():
        asked.clear()
        try:
            await server.reload(await asyncio.to_thread(read_config))
            log.info("reloaded the configuration")
        except SetupError as error:
            log.error("kept the old configuration: %s", error, extra=UNTHROTTLED)
        except Exception:
            log.exception("kept the old configuration", extra=UNTHROTTLED)
