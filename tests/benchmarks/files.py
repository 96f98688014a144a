"""Mirroring a drive of many files, and the calls on one large one. No embedder is used."""

import json
import tempfile
import textwrap
from itertools import cycle, islice
from pathlib import Path

import httpx

from tests.benchmarks.harness import checkouts, timed
from tests.support import office
from tests.support.drives import write_files
from tests.support.http import WITH_HTTP
from tests.support.server import Server, run_cli
from tests.support.tables import print_table

_LINES_ON_A_PAGE = 40


def texts_of(data):
    with (data / "scale-msmarco/corpus.jsonl").open() as lines:
        return [json.loads(line)["text"] for line in lines]


def pdf_of(texts, pages):
    plain = (text.encode("ascii", "ignore").decode().translate(dict.fromkeys(b"()\\")) for text in cycle(texts))
    lines = (line for text in plain for line in textwrap.wrap(text, 80))
    return office.pdf([list(islice(lines, _LINES_ON_A_PAGE)) for _ in range(pages)])


def mirror(data):
    """The whole command, with its private server."""
    texts, rows = texts_of(data), []
    drives = {
        f"{count:,} files": {
            f"{n % 200}/{n}.md": f"# Note {n}\n\n{texts[2 * n]}\n\n{texts[2 * n + 1]}" for n in range(count)
        }
        for count in (2_000, 20_000)
    }
    drives["one file of 50,000 rows"] = {"rows.jsonl": [{"id": n, "text": text} for n, text in enumerate(texts)]}
    for label, files in drives.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_files(drive := Path(scratch, "drive"), files)
            for name, env in checkouts().items():
                command = ["ingest", "c", drive, "--embedder", "none", "--prune", "--data-dir", Path(scratch, name)]
                first, again = (timed(run_cli, *command, env=env)[0] for _ in range(2))
                rows.append(
                    {"drive": label, "checkout": name, "first s": first, "again s": again, "ratio": first / again}
                )
    print_table(rows)


def file_calls(data):
    """Over HTTP, on the embedded store."""
    texts, rows = texts_of(data), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(scratch, {"server": WITH_HTTP, "rerank": {"chain": []}}) as server,
    ):
        base = f"{server.url}/v1/collections/{server.collection(embedder='none')}/files"
        with httpx.Client(base_url=base, trust_env=False, timeout=600) as http:
            http.put("/warm.pdf", content=pdf_of(texts, 1)).raise_for_status()
            for pages in (10, 100, 1_000):
                pdf, row = pdf_of(texts, pages), {"pages": pages}
                for step, verb, path, content in (
                    ("put", "PUT", "/a.pdf?public=true", pdf),
                    ("same bytes", "PUT", "/a.pdf?public=true", pdf),
                    ("restrict", "PATCH", "/a.pdf?principal=hr", None),
                    ("move", "PATCH", "/a.pdf?move_to=hr/a.pdf", None),
                    ("delete", "DELETE", "/hr/a.pdf", None),
                ):
                    seconds, reply = timed(http.request, verb, path, content=content)
                    row[f"{step} ms"] = seconds * 1000
                    row.setdefault("passages", reply.raise_for_status().json().get("file", {}).get("passages"))
                rows.append(row)
    print_table(rows)
