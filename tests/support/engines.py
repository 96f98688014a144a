"""Real engines on loopback. Each context manager yields its `[stores.NAME]` settings."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import answers, conda, conda_install, free_port, installed, maven_unpack, run, serving

# None of them runs as root.
_UNPRIVILEGED = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
_HEAP = "-Xms1g -Xmx1g"


@contextmanager
def _scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield _handed_over(Path(folder))


def _handed_over(folder):
    if _UNPRIVILEGED:
        run("chown", "-R", "nobody", folder)
    return folder


def _opensearch_prefix():
    def install(folder):
        conda_install(folder, "opensearch=3.5.0")
        maven_unpack("org.opensearch.plugin:opensearch-knn:3.5.0.0", folder / "libexec/opensearch/plugins/knn")
        (folder / "libexec/opensearch/logs").mkdir(exist_ok=True)
        _handed_over(folder / "libexec/opensearch/logs")

    return installed("opensearch-3.5.0", install)


@contextmanager
def _lucene_server(kind, home, variable_prefix, *settings):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with _scratch() as folder:
        shutil.copytree(home / "config", folder / "config")
        _handed_over(folder)
        options = [
            "discovery.type=single-node",
            "network.host=127.0.0.1",
            f"http.port={port}",
            f"transport.port={free_port()}",
            f"path.data={folder}/data",
            f"path.logs={folder}/logs",
            "cluster.routing.allocation.disk.threshold_enabled=false",
            *settings,
        ]
        variables = {"JAVA_HOME": _opensearch_prefix() / "lib/jvm", "PATH_CONF": folder / "config", "JAVA_OPTS": _HEAP}
        env = {"PATH": os.defpath, "HOME": str(folder)} | {
            f"{variable_prefix}_{k}": str(v) for k, v in variables.items()
        }
        command = [home / "bin" / kind, *(f"-E{option}" for option in options)]
        with serving(
            command, lambda: answers(f"{url}/_cluster/health"), folder / "log", env=env, cwd=folder, **_UNPRIVILEGED
        ):
            yield {"kind": kind, "url": url}


def opensearch():
    return _lucene_server("opensearch", _opensearch_prefix() / "libexec/opensearch", "OPENSEARCH")


def elasticsearch():
    def install(folder):
        maven_unpack("org.elasticsearch.distribution.integ-test-zip:elasticsearch:8.19.21", folder)
        for needed in ("logs", "plugins"):
            (folder / "elasticsearch-8.19.21" / needed).mkdir(exist_ok=True)
        _handed_over(folder)

    home = installed("elasticsearch-8.19.21", install) / "elasticsearch-8.19.21"
    return _lucene_server("elasticsearch", home, "ES", "xpack.security.enabled=false")


@contextmanager
def postgres():
    programs, port = conda("postgres-18", "postgresql=18", "pgvector") / "bin", free_port()
    with _scratch() as folder:
        data, where = folder / "data", ["-h", "127.0.0.1", "-p", str(port)]
        run(
            programs / "initdb",
            "-D",
            data,
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            cwd=folder,
            **_UNPRIVILEGED,
        )

        def is_ready():
            return subprocess.run([programs / "pg_isready", "--quiet", *where], check=False).returncode == 0

        with serving(
            [programs / "postgres", "-D", data, *where, "-k", ""], is_ready, folder / "log", cwd=folder, **_UNPRIVILEGED
        ):
            yield {"kind": "postgres", "url": f"postgresql://postgres@127.0.0.1:{port}/postgres"}


@contextmanager
def qdrant():
    """A server if TEST_QDRANT_URL names one, else the client's own local mode."""
    with tempfile.TemporaryDirectory() as folder:
        yield {"kind": "qdrant", "url": os.environ.get("TEST_QDRANT_URL") or Path(folder).as_uri()}


ENGINES = {each.__name__: each for each in (opensearch, elasticsearch, postgres, qdrant)}
