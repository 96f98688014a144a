"""Real engines on loopback. Each context manager yields its `[stores.NAME]` settings."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.programs import conda, conda_install, debian, free_port, installed, maven_unpack, run, serving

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
def _lucene_server(kind, home, variable_prefix, *settings, prepare=None):
    """`prepare` is given the configuration folder, and the options for running one of the engine's own tools."""
    port = free_port()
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
            # As on Amazon's smaller instances.
            "http.max_content_length=10mb",
            *settings,
        ]
        variables = {"JAVA_HOME": _opensearch_prefix() / "lib/jvm", "PATH_CONF": folder / "config", "JAVA_OPTS": _HEAP}
        env = {"PATH": os.defpath, "HOME": str(folder)} | {
            f"{variable_prefix}_{k}": str(v) for k, v in variables.items()
        }
        command = [home / "bin" / kind, *(f"-E{option}" for option in options)]
        running = {"env": env, "cwd": folder, **_UNPRIVILEGED}
        if prepare:
            prepare(folder / "config", running)
        with serving(command, lambda: "] started" in (folder / "log").read_text(), folder / "log", **running):
            yield {"kind": kind, "url": f"http://127.0.0.1:{port}"}


def opensearch():
    return _lucene_server("opensearch", _opensearch_prefix() / "libexec/opensearch", "OPENSEARCH")


def _elasticsearch_home():
    def install(folder):
        maven_unpack("org.elasticsearch.distribution.integ-test-zip:elasticsearch:8.19.21", folder)
        for needed in ("logs", "plugins"):
            (folder / "elasticsearch-8.19.21" / needed).mkdir(exist_ok=True)
        _handed_over(folder)

    return installed("elasticsearch-8.19.21", install) / "elasticsearch-8.19.21"


def elasticsearch():
    return _lucene_server("elasticsearch", _elasticsearch_home(), "ES", "xpack.security.enabled=false")


@contextmanager
def secure_elasticsearch(authority, password):
    """With TLS by a certificate from `authority`, and the user `elastic`."""
    home = _elasticsearch_home()

    def prepare(folder, running):
        _issue_certificate(authority, folder)
        keystore = home / "bin/elasticsearch-keystore"
        run(keystore, "add", "--force", "--stdin", "bootstrap.password", input=password, **running)

    tls = (f"xpack.security.http.ssl.{setting}" for setting in ("enabled=true", "certificate=tls.pem", "key=tls.key"))
    with _lucene_server("elasticsearch", home, "ES", "xpack.security.enabled=true", *tls, prepare=prepare) as settings:
        yield settings | {"url": settings["url"].replace("http:", "https:"), "username": "elastic"}


def _issue_certificate(authority, folder):
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "tls.pem")
    issued.private_key_pem.write_to_path(folder / "tls.key")
    (folder / "tls.key").chmod(0o600)
    _handed_over(folder)


@contextmanager
def postgres(authority=None):
    """With an `authority`, every user but `postgres` needs TLS and a password."""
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

        if authority:
            _issue_certificate(authority, data)
            (data / "pg_hba.conf").write_text("host all postgres all trust\nhostssl all all all scram-sha-256\n")
            (data / "postgresql.auto.conf").write_text(
                "ssl = on\nssl_cert_file = 'tls.pem'\nssl_key_file = 'tls.key'\n"
            )

        def is_ready():
            return subprocess.run([programs / "pg_isready", "--quiet", *where], check=False).returncode == 0

        with serving(
            [programs / "postgres", "-D", data, *where, "-k", ""], is_ready, folder / "log", cwd=folder, **_UNPRIVILEGED
        ):
            yield {"kind": "postgres", "url": f"postgresql://postgres@127.0.0.1:{port}/postgres"}


@contextmanager
def pgbouncer(settings):
    """In transaction mode, before the given PostgreSQL, with fewer connections than Shortlist opens."""
    root, port = debian("pgbouncer", "libc-ares2", "libevent-2.1-7"), free_port()
    with _scratch() as folder:
        (folder / "users").write_text('"postgres" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={urlsplit(settings['url']).port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n"
        )
        env = {"LD_LIBRARY_PATH": ":".join(map(str, root.glob("usr/lib/*-linux-gnu")))}
        command, log = [root / "usr/sbin/pgbouncer", "pgbouncer.ini"], folder / "log"
        with serving(command, lambda: "process up" in log.read_text(), log, env=env, cwd=folder, **_UNPRIVILEGED):
            yield settings | {"url": f"postgresql://postgres@127.0.0.1:{port}/postgres"}


@contextmanager
def postgres_through_pgbouncer():
    with postgres() as direct, pgbouncer(direct) as pooled:
        yield pooled


@contextmanager
def qdrant():
    """A server if TEST_QDRANT_URL names one, else the client's own local mode."""
    with tempfile.TemporaryDirectory() as folder:
        yield {"kind": "qdrant", "url": os.environ.get("TEST_QDRANT_URL") or Path(folder).as_uri()}


ENGINES = {start.__name__: start for start in (opensearch, elasticsearch, postgres, postgres_through_pgbouncer, qdrant)}
