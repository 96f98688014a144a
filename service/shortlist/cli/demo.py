"""`shortlist demo`: the whole pipeline on a small sample, in a folder that is thrown away afterwards."""

import socket
import tempfile
from importlib.resources import as_file, files
from pathlib import Path

from rich.console import Console
from rich.text import Text

from shortlist.cli.connection import open_client, private_server
from shortlist.cli.search import show_hits
from shortlist.client import Client
from shortlist.config import Config, DefaultsSettings, RerankSettings, load_config
from shortlist.mirror.options import IngestOptions
from shortlist.mirror.report import Report
from shortlist.mirror.run import ingest
from shortlist.models.settings import RemoteRerankerSettings
from shortlist.telemetry.logs import configure_logging
from shortlist.v1.retrieval_pb2 import RetrieveRequest
from shortlist.values.collections import NOOP

_COLLECTION = "handbook"
_QUESTION = "How soon are business trip costs reimbursed?"
_CHINESE_QUESTION = "公司的电脑丢了应该联系谁？"
_DEAD_RERANKER = "hosted"


def run_demo() -> None:
    configure_logging("info", "text")
    console = Console(highlight=False)
    # A port that is bound but not listening refuses connections, as a provider that is down would.
    with tempfile.TemporaryDirectory() as folder, socket.socket() as dead_port:
        dead_port.bind(("127.0.0.1", 0))
        config = _demo_config(Path(folder), dead_port.getsockname()[1])
        with private_server(config) as notice, open_client(notice) as client:
            report = Report(say=console.print)
            with as_file(files("shortlist.cli") / "sample.jsonl") as sample:
                ingest(client, [sample], IngestOptions(_COLLECTION), report)
            # Loads the reranker, so that the times below are those of a running server.
            client.retrieval.Retrieve(RetrieveRequest(collection=_COLLECTION, query="warm up"))
            configure_logging("error", "text")
            console.print(f"\nIndexed {report.passages} passages of a staff handbook, in English and Chinese.")
            _show(console, client, "1. Before reranking: keyword and dense recall, fused", _QUESTION, NOOP)
            _show(console, client, "2. After reranking", _QUESTION, "")
            _show(
                console, client, "3. With the reranker down: still an answer, and it says so", _QUESTION, _DEAD_RERANKER
            )
            _show(console, client, "4. In Chinese", _CHINESE_QUESTION, "")
    console.print("\nNext: `shortlist ingest docs YOUR_FOLDER`, then `shortlist search docs 'your question'`.")


def _demo_config(folder: Path, dead_port: int) -> Config:
    config = load_config(None, folder)
    dead = RemoteRerankerSettings(kind="cohere", url=f"http://127.0.0.1:{dead_port}/v1/rerank")
    rerankers = config.rerankers | {_DEAD_RERANKER: dead}
    return config.model_copy(
        update={"rerankers": rerankers, "rerank": RerankSettings(), "defaults": DefaultsSettings()}
    )


def _show(console: Console, client: Client, heading: str, question: str, reranker: str) -> None:
    request = RetrieveRequest(collection=_COLLECTION, query=question, reranker=reranker, top_k=3, explain=True)
    response = client.retrieval.Retrieve(request)
    console.print(Text.assemble("\n", (heading, "bold cyan"), "\n", (question, "italic")))
    show_hits(console, response)
