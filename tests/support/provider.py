"""Hosted providers and their faults, played over a real loopback socket.

The wire formats are written out here from the providers' references, independently of the service's dialects.
"""

import asyncio
import hashlib
import json
import re
import threading
from collections import defaultdict
from contextlib import suppress

from aiohttp import web


def overlap(query, text):
    """The stand-in for a model: the share of the query's words, or Chinese characters, that the text has."""
    wanted, found = (set(re.findall(r"[a-z0-9]+|[\u4e00-\u9fff]", each.lower())) for each in (query, text))
    return len(wanted & found) / max(len(wanted), 1)


def embedding(text, dimensions=8):
    vector = [0.01] * dimensions
    for word in re.findall(r"\w+", text.lower()):
        vector[hashlib.sha256(word.encode()).digest()[0] % dimensions] += 1
    return vector


def _results(query, texts, key="relevance_score"):
    results = [{"index": at, key: overlap(query, text), "document": "an echo"} for at, text in enumerate(texts)]
    return sorted(results, key=lambda result: -result[key])


async def cohere(body, request):
    return web.json_response({"results": _results(body["query"], body["documents"]), "usage": {"total_tokens": 7}})


async def dashscope(body, request):
    results = _results(body["input"]["query"], body["input"]["documents"])
    return web.json_response({"output": {"results": results}, "usage": {"total_tokens": 7}, "request_id": "r"})


async def voyage(body, request):
    return web.json_response({"data": _results(body["query"], body["documents"]), "usage": {"total_tokens": 7}})


async def tei(body, request):
    if len(body["texts"]) > 32:
        return web.json_response({"error": "batch size too large", "error_type": "Validation"}, status=422)
    return web.json_response(_results(body["query"], body["texts"], "score"), headers={"x-compute-tokens": "7"})


async def volcengine(body, request):
    scores = [overlap(each["query"], each["content"]) for each in body["datas"]]
    return web.json_response({"code": 0, "data": {"scores": scores, "token_usage": 7}})


async def llm(body, request):
    task = json.loads(body["messages"][-1]["content"])
    results = _results(task["query"], [each["text"] for each in task["passages"]], "score")
    content = f"<think>[hmm]</think>Here you are:\n```json\n{json.dumps({'results': results})}\n```"
    return web.json_response({"choices": [{"message": {"content": content}}], "usage": {"total_tokens": 7}})


async def openai(body, request):
    data = [{"index": at, "embedding": embedding(text)} for at, text in enumerate(body["input"])]
    return web.json_response({"data": data[::-1], "usage": {"total_tokens": 7}})


HEALTHY = {each.__name__: each for each in (cohere, dashscope, voyage, tei, volcengine, llm, openai)}


def reply(content, status=200, **headers):
    async def behave(body, request):
        text = content if isinstance(content, str) else json.dumps(content)
        return web.Response(text=text, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()})

    return behave


def embedding_in(dimensions):
    async def behave(body, request):
        data = [{"index": at, "embedding": embedding(text, dimensions)} for at, text in enumerate(body["input"])]
        return web.json_response({"data": data})

    return behave


def scoring(*values):
    return reply({"results": [{"index": at, "relevance_score": value} for at, value in enumerate(values)]})


def slow(seconds, then=cohere):
    async def behave(body, request):
        await asyncio.sleep(seconds(body) if callable(seconds) else seconds)
        return await then(body, request)

    return behave


def in_turn(*behaviours):
    """Each once, and the last from then on."""
    waiting = list(behaviours)

    async def behave(body, request):
        return await (waiting.pop(0) if len(waiting) > 1 else waiting[0])(body, request)

    return behave


hang = slow(600)
html = reply("<html><body>Bad gateway</body></html>")
bad_index = reply({"results": [{"index": 9999, "relevance_score": 0.5}]})


def _endless(chunk, pause):
    async def behave(body, request):
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            for _ in range(6_000):
                await response.write(chunk)
                await asyncio.sleep(pause)
        return response

    return behave


drip = _endless(b" ", 0.05)
flood = _endless(b" " * 2**20, 0)


async def reset(body, request):
    request.transport.abort()
    return web.Response()


class Provider:
    """Serves /KIND/NAME. Set `behaviour[NAME]` to make one misbehave; `calls[NAME]` has the bodies it was sent."""

    def __init__(self, *, record=True):
        self.behaviour = {}
        self.calls = defaultdict(list)
        self.headers = {}
        self.in_progress = 0
        self._record = record
        self._loop = asyncio.new_event_loop()

    def settings(self, name, kind="cohere", **more):
        return {"kind": kind, "url": f"http://127.0.0.1:{self.port}/{kind}/{name}", "model": name, **more}

    def __enter__(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{kind}/{name}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start())
        self.port = self._runner.addresses[0][1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, request):
        name, body = request.match_info["name"], await request.json()
        if self._record:
            self.calls[name].append(body)
            self.headers[name] = request.headers
        self.in_progress += 1
        try:
            return await self.behaviour.get(name, HEALTHY[request.match_info["kind"]])(body, request)
        finally:
            self.in_progress -= 1
