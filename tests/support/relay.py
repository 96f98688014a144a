"""A loopback TCP relay in front of an engine, so that a test can take the engine away and bring it back."""

import asyncio
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """Set `mode` to "up", "down" (connections are cut) or "hung" (nothing is passed on).

    It hangs by itself when the client sends the bytes in `hangs_at`.
    """

    def __init__(self, url):
        self.mode = "up"
        self.hangs_at = None
        self._url = url
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        self._server = self._loop.run_until_complete(asyncio.start_server(self._accept, "127.0.0.1", 0))
        self.url = self._url.replace(f":{urlsplit(self._url).port}", f":{self._server.sockets[0].getsockname()[1]}")
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        async def stop():
            self._server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _accept(self, reader, writer):
        engine_reader, engine_writer = await asyncio.open_connection("127.0.0.1", urlsplit(self._url).port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(self._pass_on(reader, engine_writer, True), self._pass_on(engine_reader, writer))

    async def _pass_on(self, reader, writer, is_from_client=False):
        try:
            with suppress(ConnectionError):
                while (data := await reader.read(65_536)) and self.mode != "down":
                    if is_from_client and self.hangs_at and self.hangs_at in data:
                        self.mode = "hung"
                    while self.mode == "hung":  # noqa: ASYNC110  (another thread sets it)
                        await asyncio.sleep(0.02)
                    writer.write(data)
        finally:
            writer.close()
