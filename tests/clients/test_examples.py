"""Each language's example, as an app in an empty project outside the checkout, against a live server."""

import os
import re
import shutil
import subprocess
from functools import cache

import pytest

from tests.support import office
from tests.support import provider as mock
from tests.support.programs import ROOT, UV, run
from tests.support.server import Server, clean_env, document

KEY, TRACE = "a-key-for-the-examples", "4bf92f3577b34da6a3ce929d0e0e4736"
JAVA = ROOT / "clients/java"


@pytest.fixture(scope="module")
def live(provider, tmp_path_factory):
    config = {
        "keys": {"k": {"key_env": "KEY", "access": "admin", "tenants": ["*"]}},
        "cache": {"enabled": False},
        "rerank": {"chain": ["hosted"]},
        "rerankers": {"hosted": provider.settings("examples", breaker={"failures": 100})},
    }
    with Server(tmp_path_factory.mktemp("examples"), config, {"KEY": KEY}) as running:
        running.metadata = [("authorization", f"Bearer {KEY}")]
        running.collection(
            [document("a", "差旅报销需要发票"), document("b", "食堂周末休息")], name="docs", embedder="none"
        )
        yield running


def follow_the_manual(language, project, env=None):
    """Runs the commands of its row in docs/clients.md."""
    row = next(
        line for line in (ROOT / "docs/clients.md").read_text().splitlines() if line.startswith(f"| {language} ")
    )
    for step in re.findall(r"`((?:go|mvn|npm|pip|\(cd) [^`]+)`", row):
        run("sh", "-c", step, cwd=project, env=os.environ | {"SHORTLIST": str(ROOT)} | (env or {}))


def go_app(project):
    run("go", "mod", "init", "app", cwd=project)
    shutil.copy(ROOT / "clients/go/example/main.go", project)
    follow_the_manual("Go", project)
    run("go", "build", cwd=project)
    return [project / "app"]


def java_app(project):
    follow_the_manual("Java", project)
    client = "<groupId>shortlist</groupId><artifactId>shortlist-client</artifactId><version>0.1.0</version>"
    (project / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>app</groupId><artifactId>app</artifactId>"
        f"<version>1</version><dependencies><dependency>{client}</dependency></dependencies></project>"
    )
    plugin = re.search(r"maven-dependency-plugin</artifactId>\s*<version>(.*?)<", (JAVA / "pom.xml").read_text())[1]
    run(
        "mvn",
        "--batch-mode",
        f"org.apache.maven.plugins:maven-dependency-plugin:{plugin}:copy-dependencies",
        cwd=project,
    )
    source = (JAVA / "src/main/java/shortlist/example/Example.java").read_text()
    (project / "Example.java").write_text(source.replace("package shortlist.example;", ""))
    libraries = f"{project}/target/dependency/*"
    run("javac", "-encoding", "UTF-8", "-cp", libraries, project / "Example.java")
    return ["java", "--enable-native-access=ALL-UNNAMED", "-cp", f"{project}:{libraries}", "Example"]


def typescript_app(project):
    run("npm", "init", "--yes", cwd=project)
    follow_the_manual("TypeScript", project, {"npm_config_audit": "false", "npm_config_fund": "false"})
    built = (ROOT / "clients/typescript/dist/example.js").read_text()
    (project / "app.js").write_text(built.replace('"./index"', '"shortlist-client"'))
    return ["node", project / "app.js"]


def python_app(project):
    # Unlike the server, the client runs on the latest Python.
    run(UV, "venv", "--seed", "--python", "3.15", venv := project / "venv")
    follow_the_manual("Python", project, {"PATH": f"{venv}/bin:{os.environ['PATH']}"})
    # It needs none of the server's dependencies.
    assert len(run(venv / "bin/pip", "freeze").splitlines()) <= 6
    return [venv / "bin/python", shutil.copy(ROOT / "clients/python/example.py", project)]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """Gives a language's project, and the command of its example."""
    return cache(lambda make: (project := tmp_path_factory.mktemp("project"), make(project)))


@pytest.fixture(scope="module", params=[go_app, java_app, typescript_app, python_app])
def example(request, live, app):
    _, command = app(request.param)
    env = {
        "SHORTLIST_ADDRESS": live.address,
        "SHORTLIST_API_KEY": KEY,
        "TRACEPARENT": f"00-{TRACE}-00f067aa0ba902b7-01",
    }

    def ask(*arguments):
        options = {"env": clean_env(env | {"LC_ALL": "C.UTF-8"}), "capture_output": True, "encoding": "utf-8"}
        result = subprocess.run([*command, *arguments], check=False, **options)
        return result.returncode, (result.stdout + result.stderr).replace("DEGRADATION_REASON_", "").splitlines()

    return ask


def test_an_answer_in_chinese_within_the_caller_s_trace(example):
    assert example("docs", "报销发票") == (0, [f"trace: {TRACE}", "a (1.00): 差旅报销需要发票"])


def test_insufficient_evidence(example, provider, monkeypatch):
    monkeypatch.setitem(provider.behaviour, "examples", mock.scoring(0.0))
    assert example("docs", "报销")[1][1:] == ["nothing answers this question"]


def test_a_degraded_answer_has_no_score(example, provider, monkeypatch):
    monkeypatch.setitem(provider.behaviour, "examples", mock.hang)
    assert example("docs", "报销")[1][1:] == ["degraded: rerank hosted TIMEOUT", "a (unscored): 差旅报销需要发票"]


def test_an_error_s_details(example):
    status, [line] = example("missing", "报销")
    assert status == 1
    assert line.split()[2:] == ["reason=COLLECTION_NOT_FOUND", "field=collection"]


@pytest.mark.parametrize(
    ("make", "command"),
    [
        (go_app, "go run writers/main.go"),
        (java_app, "java -cp target/dependency/* writers/Writer.java"),
        (typescript_app, "node writers/writer.js"),
    ],
)
def test_a_large_write_is_split(app, server, make, command):
    project, name = app(make)[0], server.collection(embedder="none")
    shutil.copytree(ROOT / "tests/clients/writers", project / "writers")
    assert run(*command.split(), server.address, name, cwd=project).split() == ["10007"]
    assert server.call("GetCollection", name=name, tenant="acme").document_count == 10_007


def files_example(make, project):
    """Its command, in the project that has the client installed."""
    if make is go_app:
        return ["go", "run", shutil.copy(ROOT / "clients/go/example/files/main.go", project / "files.go")]
    if make is python_app:
        return [project / "venv/bin/python", ROOT / "clients/python/files_example.py"]
    if make is java_app:
        return ["java", "-cp", "target/dependency/*", "shortlist.example.FilesExample"]
    built = (ROOT / "clients/typescript/dist/files-example.js").read_text()
    (project / "files.js").write_text(built.replace('"./index"', '"shortlist-client"'))
    return ["node", "files.js"]


@pytest.fixture
def on_files(app, live, tmp_path):
    def run_example(make, *arguments, collection=None):
        project, name = app(make)[0], collection or live.collection(embedder="none")
        for version in ("ten", "twelve"):
            # Larger than a message may be, so that it has to be streamed.
            pdf = office.pdf([["Contents."], [f"The fee is {version} pounds."]])
            (tmp_path / f"{version}.pdf").write_bytes(
                pdf.replace(b"startxref", b"%" + b"x" * 17_000_000 + b"\nstartxref")
            )
        given = [tmp_path / it if it.endswith(".pdf") else it for it in arguments]
        env = clean_env({"SHORTLIST_ADDRESS": live.address, "SHORTLIST_API_KEY": KEY})
        return run(*files_example(make, project), name, *given, cwd=project, env=env, timeout=120).splitlines()

    return run_example


def test_go_uploads_replaces_restricts_moves_and_deletes_a_pdf(on_files):
    assert on_files(go_app, "fee", "ten.pdf", "twelve.pdf") == [
        "uploaded, as []: policy.pdf, page 2: The fee is ten pounds.",
        "replaced, as []: policy.pdf, page 2: The fee is twelve pounds.",
        "restricted, as []: nothing",
        "restricted, as [hr]: policy.pdf, page 2: The fee is twelve pounds.",
        "moved, as [hr]: hr/policy.pdf, page 2: The fee is twelve pounds.",
        "deleted, as [hr]: nothing",
    ]


@pytest.mark.parametrize("make", [java_app, typescript_app, python_app])
def test_the_other_clients_upload_move_and_delete_one(on_files, make):
    assert on_files(make, "ten.pdf") == ["passages: 2", "path: hr/policy.pdf", "removed: 2"]


@pytest.mark.parametrize("make", [go_app, java_app, typescript_app, python_app])
def test_an_upload_that_is_refused_at_once_gives_the_server_s_reason(on_files, make):
    with pytest.raises(AssertionError, match="no collection named 'missing'"):
        on_files(make, *(["fee", "ten.pdf", "ten.pdf"] if make is go_app else ["ten.pdf"]), collection="missing")
