"""Shortlist as a user installs it, away from the checkout, and the commands that the README gives."""

import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT, UV, free_port, run, serving
from tests.support.server import clean_env


def install(folder, requirement):
    run(UV, "venv", "--python", sys.executable, folder / "venv")
    run(UV, "pip", "install", "--python", folder / "venv", "--constraints", ROOT / "constraints.txt", requirement)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(UV, "build", "--out-dir", folder, ROOT)
    [wheel] = folder.glob("*.whl")
    return install(folder, wheel)


def test_the_demo_runs_from_the_wheel(from_wheel, tmp_path):
    assert "degraded: rerank hosted" in run(from_wheel / "shortlist", "demo", cwd=tmp_path)


def test_the_demo_runs_from_a_git_url(tmp_path):
    programs = install(tmp_path, f"shortlist @ git+{ROOT.as_uri()}")
    assert "degraded: rerank hosted" in run(programs / "shortlist", "demo", cwd=tmp_path)


def test_the_readme_s_commands_work(from_wheel, tmp_path):
    """Its `make` commands are what CI itself runs. The rest run here, on the manual."""
    readme = (ROOT / "README.md").read_text().replace("127.0.0.1:8080", f"127.0.0.1:{free_port()}")
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    run(UV, "pip", "install", "--python", from_wheel.parent, ROOT / "clients/python")
    env = clean_env({"SHORTLIST_TELEMETRY__METRICS_LISTEN": "", "SHORTLIST_SERVER__LISTEN": "127.0.0.1:0"})
    env["PATH"] = f"{from_wheel}:{env['PATH']}"
    *commands, serve = re.findall(r"^shortlist .*", readme, re.MULTILINE)
    outputs = [run("bash", "-c", command, cwd=tmp_path, env=env) for command in commands]
    assert "passages in" in outputs[0]
    assert "reranked 20 of 20" in outputs[1]

    notice = tmp_path / "shortlist-data/server.json"
    with serving(["bash", "-c", f"exec {serve}"], notice.exists, tmp_path / "log", cwd=tmp_path, env=env):
        address = re.search(r"127\.0\.0\.1:\d+", notice.read_text())[0]
        [program] = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
        run(from_wheel / "shortlist", "search", "manual", "loads the models", cwd=tmp_path, env=env)
        assert ".md" in run(from_wheel / "python", "-c", program.replace("127.0.0.1:50051", address), env=env)
        rerank, upload = re.findall(r"^curl .*?'$", readme, re.MULTILINE | re.DOTALL)
        assert re.search(r'"index": ?(\d)', run("bash", "-c", rerank, env=env))[1] == "1"
        assert '"path":"ops/security.md"' in run("bash", "-c", upload, cwd=tmp_path, env=env)
        assert subprocess.run(["shortlist", "health"], cwd=tmp_path, env=env, check=False).returncode == 0
    assert subprocess.run(["shortlist", "health"], cwd=tmp_path, env=env, check=False).returncode == 1
