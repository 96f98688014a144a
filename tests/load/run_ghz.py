"""`make load`: starts a server on the default models, runs each ghz configuration, and prints what it found."""

import json
import re
import tempfile
import urllib.request
from pathlib import Path

from tests.load.make_data import COLLECTION, passages
from tests.support.programs import go_program, run
from tests.support.server import Server, document
from tests.support.tables import print_table

HERE = Path(__file__).parent


def answers_so_far(server):
    """Calls that were OK and not degraded, by the server's own count: to ghz a degraded answer is just an OK."""
    with urllib.request.urlopen(re.search(r"http://\S+/metrics", server.log)[0]) as page:
        lines = page.read().decode().splitlines()
    labels = ("rpc_server_call_duration_seconds_count", "RetrievalService", '"OK"', 'shortlist_degraded="false"')
    return sum(float(line.split()[-1]) for line in lines if all(label in line for label in labels))


def measure(ghz, server, config):
    before = answers_so_far(server)
    result = json.loads(run(ghz, "--config", config.name, "--format", "json", server.address, cwd=HERE))
    latency = {each["percentage"]: each["latency"] / 1e6 for each in result["latencyDistribution"]}
    return {
        "test": config.stem,
        "calls": result["count"],
        "calls/s": result["rps"],
        **{f"p{share} ms": latency[share] for share in (50, 95, 99)},
        "errors": result["count"] - result["statusCodeDistribution"].get("OK", 0),
        "fully reranked": f"{(answers_so_far(server) - before) / result['count']:.0%}",
    }


if __name__ == "__main__":
    program = go_program("github.com/bojand/ghz/cmd/ghz", "v0.121.0")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, {"telemetry": {"metrics_listen": "127.0.0.1:0"}}) as running,
    ):
        running.collection([document(str(at), text) for at, text in enumerate(passages(1_000))], name=COLLECTION)
        running.retrieve(COLLECTION, "loads the reranker")
        print_table([measure(program, running, config) for config in sorted(HERE.glob("*.toml"))])
