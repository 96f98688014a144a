"""What the benchmarks share: data, a server with its caches off, the peers' process, and clocks."""

import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from shortlist.evaluation.metrics import Grader, mean
from shortlist.evaluation.questions import load_questions
from tests.support.programs import HOME, UV, installed, run
from tests.support.server import Server

_PEERS = ["sentence-transformers", "sentence-transformers-haystack", "haystack-ai", "lancedb"]
_PEERS += ["markitdown[pdf,docx,pptx,xlsx,xls]", "pypdfium2", "torch", "openvino", "nncf"]
# Lets the threads that a library leaves spinning go to sleep before the other side is timed.
_SETTLE_S = 0.25


def passages(folder):
    rows = map(json.loads, (folder / "corpus.jsonl").read_bytes().splitlines())
    return {row["_id"]: "\n".join(filter(None, (row.get("title"), row["text"]))) for row in rows}


def queries(folder):
    return [json.loads(line)["text"] for line in (folder / "queries.jsonl").read_bytes().splitlines()]


def questions(folder, count):
    return load_questions(folder, count, 0, print)


def ndcg(asked, rankings):
    return mean(Grader(asked).grade({each.id: ranking for each, ranking in zip(asked, rankings, strict=True)}))


def timed(call, *arguments, **keywords):
    started = time.perf_counter()
    result = call(*arguments, **keywords)
    return time.perf_counter() - started, result


def percentile_ms(seconds, share):
    return float(np.percentile(seconds, share) * 1000)


def share_reranked(responses):
    reports = [each.rerank_report for each in responses]
    return f"{sum(each.scored for each in reports) / max(sum(each.candidates for each in reports), 1):.0%}"


@contextmanager
def cold_server(config=None, env=None):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, {"cache": {"enabled": False}} | (config or {}), env) as running,
    ):
        yield running


def checkouts():
    """The environment that runs each side: this checkout, and the one that BASELINE names."""
    baseline = os.environ.get("BASELINE")
    return {"current": {}} | ({"baseline": {"PYTHONPATH": f"{baseline}/service"}} if baseline else {})


@contextmanager
def peers():
    """Yields a function that runs one of `peers.py`'s, and returns its own timing and its result."""

    def install(folder):
        run(UV, "venv", "--python", sys.executable, folder)
        run(UV, "pip", "install", "--python", folder, *_PEERS)
        # Without it, OpenVINO and NNCF use a stub that reports nothing.
        run(UV, "pip", "uninstall", "--python", folder, "openvino-telemetry")

    command = [
        installed(f"peers-{zlib.crc32(repr(_PEERS).encode()):x}", install) / "bin/python",
        Path(__file__).with_name("peers.py"),
    ]
    # Each peer gets the best kernels that it can find for itself, and sends no usage reports.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    env |= {"HAYSTACK_TELEMETRY_ENABLED": "False", "LANCE_LOG": "error", "LANCEDB_LOG": "error"}
    env |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}
    with (
        (HOME / "peers.log").open("w") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, env=env
        ) as process,
    ):

        def call(name, *arguments, settle=True):
            print(json.dumps([name, arguments]), file=process.stdin, flush=True)
            reply = process.stdout.readline()
            assert reply, (HOME / "peers.log").read_text()[-3000:]
            time.sleep(_SETTLE_S * settle)
            return json.loads(reply)

        yield call
