"""A real `shortlist serve` process on a free loopback port."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from functools import reduce
from pathlib import Path

import grpc
import psutil
import pytest
import tomli_w
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from shortlist.client import Client
from shortlist.v1 import (
    document_pb2,
    file_pb2,
    file_pb2_grpc,
    index_pb2,
    index_pb2_grpc,
    report_pb2,
    retrieval_pb2,
    retrieval_pb2_grpc,
)
from shortlist.wire.documents import write_metadata
from shortlist_client.splitting import joined, parts_of

SHORTLIST = [sys.executable, "-m", "shortlist"]
UNLIMITED = [("grpc.max_receive_message_length", -1)]


def clean_env(extra=None):
    # Without bytecode, each of hundreds of processes would compile the source again.
    left_out = ("SHORTLIST_", "OTEL_", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(left_out)}
    return kept | {"COLUMNS": "160", "RUST_BACKTRACE": "0"} | (extra or {})


def run_cli(*arguments, env=None, check=True, cwd=None):
    result = subprocess.run(
        [*SHORTLIST, *map(str, arguments)], capture_output=True, text=True, env=clean_env(env), cwd=cwd, check=False
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def check(config, folder, env=None):
    """Runs `shortlist check` on a configuration."""
    (folder / "check.toml").write_text(tomli_w.dumps(config))
    return run_cli("check", "--config", folder / "check.toml", env=env, check=False)


def document(id_, text="", metadata=None, **fields):
    message = document_pb2.Document(id=id_, text=text, **fields)
    write_metadata(metadata or {}, message.metadata)
    return message


def ids(response):
    return [each.id for each in (response.hits if hasattr(response, "hits") else response.results)]


def reasons(response):
    names = (report_pb2.DegradationReason.Name(each.reason) for each in response.degradations)
    return [name.removeprefix("DEGRADATION_REASON_").lower() for name in names]


def scores(response):
    results = response.hits if hasattr(response, "hits") else response.results
    return [each.rerank_score if each.HasField("rerank_score") else None for each in results]


def refusal(call, *arguments, **fields):
    """The status code, the field named in its details, and the message."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    bad_request = error_details_pb2.BadRequest()
    status = rpc_status.from_call(caught.value)
    named = status and any(detail.Unpack(bad_request) for detail in status.details)
    return caught.value.code().name, bad_request.field_violations[0].field if named else "", caught.value.details()


def wait_until(condition, seconds=20):
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up_at, "the condition never came true"
        time.sleep(0.02)
    return result


class Api:
    """The service's calls, with keywords for request fields."""

    def __init__(self, channel, key=None):
        self.channel = channel
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        self.retrieval = retrieval_pb2_grpc.RetrievalServiceStub(channel)
        self.index = index_pb2_grpc.IndexServiceStub(channel)
        self.files = file_pb2_grpc.FileServiceStub(channel)

    def call(self, method, timeout=None, metadata=(), **fields):
        services = ((self.retrieval, retrieval_pb2), (self.index, index_pb2), (self.files, file_pb2))
        stub, messages = next(service for service in services if hasattr(service[0], method))
        request = getattr(messages, f"{method}Request")(**fields)
        sent = iter([request]) if method == "PutFile" else request
        return getattr(stub, method)(sent, timeout=timeout, metadata=[*self.metadata, *metadata])

    def put(self, collection, path, content, **fields):
        content = content if isinstance(content, bytes) else content.encode()
        return self.call("PutFile", collection=collection, path=path, content=content, **fields)

    def update(self, collection, path, **fields):
        return self.call("UpdateFile", collection=collection, path=path, **fields)

    def paths(self, collection, **fields):
        return sorted(
            file.path for file in self.call("ListFiles", collection=collection, page_size=1000, **fields).files
        )

    def texts(self, collection, *principals, **fields):
        return sorted(found.text for found in self.documents(collection, principals=principals, **fields))

    @property
    def client(self):
        """As the commands have it."""
        return Client(self.channel)

    def collection(self, documents=(), tenant="", name=None, **settings):
        name = name or f"c{uuid.uuid4().hex[:10]}"
        self.call("CreateCollection", name=name, **settings)
        if documents:
            self.upsert(name, documents, tenant=tenant)
        return name

    def upsert(self, collection, documents, timeout=None, **fields):
        """In as many calls as it takes, as the clients do."""
        request = index_pb2.UpsertDocumentsRequest(collection=collection, documents=documents, **fields)
        replies = (self.index.UpsertDocuments(part, timeout, self.metadata) for _, part in parts_of(request))
        return reduce(joined, replies)

    def retrieve(self, collection, query, **fields):
        return self.call("Retrieve", collection=collection, query=query, **fields)

    def rerank(self, query, texts, **fields):
        documents = [{"id": str(at), "text": each} if isinstance(each, str) else each for at, each in enumerate(texts)]
        return self.call("Rerank", query=query, documents=documents, **fields)

    def documents(self, collection, **fields):
        found, token = [], ""
        while True:
            page = self.call("ListDocuments", collection=collection, page_token=token, **fields)
            found += page.documents
            if not (token := page.next_page_token):
                return found


class Server(Api):
    def __init__(self, folder, config=None, env=None, command=SHORTLIST):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.folder / "data"
        self.config_file = self.folder / "config.toml"
        self.config = config or {}
        self.env = env or {}
        self.command = command
        self.process = None

    def start(self, listen="127.0.0.1:0"):
        self._write_config()
        notice = self.data_dir / "server.json"
        notice.unlink(missing_ok=True)
        arguments = ["serve", "--config", self.config_file, "--data-dir", self.data_dir, "--listen", listen]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([*self.command, *arguments], stderr=log, env=clean_env(self.env))
        wait_until(lambda: self.process.poll() is not None or self.seen_by_it(notice).exists(), 120)
        assert self.process.poll() is None, self.log
        posted = json.loads(self.seen_by_it(notice).read_text())
        self.address, self.url = posted["address"], f"http://{posted.get('http_address')}"
        super().__init__(grpc.insecure_channel(self.address, UNLIMITED))
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            self.process.send_signal(how)
        status = self.process.wait(30)
        self.channel.close()
        return status

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        return self.start()

    def reload(self):
        """Returns what it logged in answer."""
        self._write_config()
        seen = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "configuration" in self.log[seen:], 120)
        return self.log[seen:]

    def _write_config(self):
        telemetry = {"metrics_listen": ""} | self.config.get("telemetry", {})
        self.config_file.write_text(tomli_w.dumps(self.config | {"telemetry": telemetry}))

    def seen_by_it(self, path):
        """A server with a command of its own may have mounts of its own too."""
        return Path(f"/proc/{self.process.pid}/root{path}") if self.command[0] == "unshare" else path

    def is_idle(self):
        """Whether it has finished its background work, such as building graphs."""
        return psutil.Process(self.process.pid).cpu_percent(0.5) < 30

    def cli(self, *arguments, **options):
        return run_cli(*arguments, "--server", self.address, **options)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
