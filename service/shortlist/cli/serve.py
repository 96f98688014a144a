"""`shortlist serve`."""

import asyncio
import gc
import logging
import signal
import sys

import uvloop

from shortlist.app import running
from shortlist.config import Config
from shortlist.telemetry.exporters import exporting
from shortlist.telemetry.logs import configure_logging

log = logging.getLogger(__name__)


def run_server(config: Config) -> None:
    # A query gives up the interpreter lock many times, and by default waits 5 ms each time for a write to hand it back.
    sys.setswitchinterval(0.0005)
    configure_logging(config.telemetry.log_level, config.telemetry.log_format)
    with exporting(config.telemetry.metrics_listen):
        uvloop.run(_serve(config))


async def _serve(config: Config) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running(config) as notice:
        # What exists now lives as long as the process. Left to the collector, it would lengthen every full pass.
        gc.freeze()
        log.info("listening on %s, with data in %s", notice.address, config.data_dir)
        if notice.http_address:
            log.info("serving HTTP on %s", notice.http_address)
        await stop.wait()
        log.info("stopping")
