"""Installs the outside programs that some tests and benchmarks need, once, and runs them on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.server import wait_until

ROOT = Path(__file__).parents[2]
UV = ROOT / ".tools/uv/bin/uv"
# Outside the checkout, since a server that will not run as root must be able to read it.
HOME = Path(os.environ.get("TEST_PROGRAMS") or Path(tempfile.gettempdir()) / f"shortlist-programs-{os.getuid()}")


def run(*command, **options):
    assert shutil.which(command[0]), f"{command[0]} is needed for this; see docs/development.md"
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def installed(name, install):
    """The folder that `install` has filled, on this run or an earlier one."""
    folder, done = HOME / name, HOME / f"{name}.done"
    if not done.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        done.touch()
    return folder


def conda_install(folder, *packages):
    run("micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge", *packages)


def conda(name, *packages):
    return installed(name, lambda folder: conda_install(folder, *packages))


def debian(*packages):
    """Unpacked into a folder, which needs no root and starts no service."""

    def unpack(folder):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "lists/partial").mkdir(parents=True)
            apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
            run(*apt, "update")
            run(*apt, "download", *packages, cwd=scratch)
            for package in Path(scratch).glob("*.deb"):
                run("dpkg-deb", "--extract", package, folder)

    return installed(f"debian-{packages[0]}", unpack)


def maven_unpack(artifact, folder):
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:unpack"
    with tempfile.TemporaryDirectory() as scratch:
        run(
            "mvn",
            "--batch-mode",
            "--quiet",
            goal,
            f"-Dartifact={artifact}:zip",
            f"-DoutputDirectory={folder}",
            cwd=scratch,
        )


def go_program(package, version):
    def build(folder):
        folder.mkdir()
        run("go", "mod", "init", "build", cwd=folder)
        run("go", "get", "-tool", f"{package}@{version}", cwd=folder)
        run("go", "build", "-o", name, package, cwd=folder)

    name = package.rpartition("/")[2]
    return installed(f"{name}-{version}", build) / name


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=2):
        return True
    return False


@contextmanager
def serving(command, is_ready, log, **options):
    with Path(log).open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        wait_until(lambda: process.poll() is not None or is_ready(), 180)
        assert process.poll() is None, Path(log).read_text()[-4000:]
        yield process
    finally:
        process.terminate()
        process.wait(60)
