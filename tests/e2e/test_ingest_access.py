"""Ingest never lets more callers read a text unless a flag, or the file itself, says so."""

import json
import random

import pytest

from shortlist.ingest.options import IngestOptions
from shortlist.ingest.run import ingest_trees
from shortlist.ingest.stats import IngestStats
from shortlist.ingest.walk import find_trees
from tests.support.server import document

POLICY = "# Policy\n\n## Travel\n\nBook through the desk.\n\n## Leave\n\nStaff have 25 days.\n"
READERS = {"columns": {"principals": "readers"}}
HR = {"principals": ("hr",)}


class Folder:
    """Files, and a collection to ingest them into."""

    def __init__(self, server, path):
        self.server, self.path = server, path
        self.name = server.collection(embedder="none")
        path.mkdir(exist_ok=True)

    def ingest(self, files=None, only="", **options):
        """Writes the files first. Returns the problems."""
        for name, content in (files or {}).items():
            is_rows = isinstance(content, list)
            (self.path / name).write_text("".join(json.dumps(row) + "\n" for row in content) if is_rows else content)
        said, paths = [], [self.path / only]
        stats = IngestStats(say=said.append)
        asked = IngestOptions(self.name, **options)
        ingest_trees(self.server, find_trees(paths, asked, stats), asked, stats)
        return "\n".join(said) if stats.problems else ""

    def seen_by(self, *principals, tenant=""):
        return sorted(each.text for each in self.server.documents(self.name, tenant=tenant, principals=principals))


@pytest.fixture
def folder(server, tmp_path):
    return Folder(server, tmp_path)


# TEXT stands for the text. Each of these restricts it to hr.
READABLE = [
    ("a.md", "---\nprincipals: [hr]\n---\nTEXT"),
    ("a.md", "---\n# Reviewed yearly\nAllowed Principals:\n  - hr\n---\nTEXT"),
    ("a.md", "\n---\n\nprincipals: hr\n\nowner: ann\n...\nTEXT"),
    ("a.md", "---\nprincipals: [hr]\nprincipals:\n---\nTEXT"),
    ("a.md", "---\nmetadata: {allowedPrincipals: [hr]}\n---\nTEXT"),
    ("a.md", '+++\ndate = 2027-01-02\nprincipals = ["hr"]\n+++\nTEXT'),
    ("a.jsonl", '{"text": "TEXT", "allowed_principals": null, "metadata": {"allowed_principals": ["hr"]}}'),
    ("a.jsonl", '{"text": "TEXT", "allowed_principals": [], "principals": "hr"}'),
    ("a.jsonl", '{"text": "TEXT", "principals": ["hr"], "principals": []}'),
    ("a.jsonl", '{"text": "TEXT", "metadata": {"principals": ["hr"]}, "metadata": {}}'),
    ("a.jsonl", '{"text": "TEXT", "Meta": "{\\"principals\\": [\\"hr\\"]}"}'),
    ("a.json", '{"principals": ["hr"], "documents": [{"text": "TEXT", "principals": null}]}'),
    ("a.json", '{"metadata": {"principals": ["hr"]}, "documents": [{"text": "TEXT"}]}'),
    ("a.csv", 'text,metadata\nTEXT,"{""allowed_principals"": [""hr""]}"\n'),
    ("a.csv", "text;Allowed Principals;principals\nTEXT;;hr\n"),
    ("a.csv", "text,\u200bprincipals\nTEXT,hr\n"),
    ("a.md", "---\nprincipals: # who may read it\n  - hr\nallowed_principals: null\n---\nTEXT"),
]
# And each of these was meant to.
MANGLED = [
    ("a.md", "---\ntitle: Pay: 2027\nprincipals: [hr]\n---\nTEXT"),
    ("a.md", "---\nprincipals: [hr\n---\nTEXT"),
    ("a.md", "---\nprincipals:[hr]\n---\nTEXT"),
    ("a.md", "---\ntitle: Pay\n  principals [hr]\n---\nTEXT"),
    ("a.md", "---\nprincipals：hr\n---\nTEXT"),
    ("a.md", "---\ntitle: |\n  Pay\n  principals: [hr]\n---\nTEXT"),
    ("a.md", "---\naccess:\n  principals: [hr]\n---\nTEXT"),
    ("a.md", "---\nprincipal: hr\n---\nTEXT"),
    ("a.md", "---\ntitle: Pay\n\nprincipals: [hr]\n\nTEXT"),
    ("a.md", "principals: [hr]\n---\nTEXT"),
    ("a.md", "—\nprincipals: [hr]\n—\nTEXT"),
    ("a.md", "# Pay\n\n---\nprincipals: [hr]\n---\nTEXT"),
    ("a.md", "---\ntitle: Pay\n---\n---\nprincipals: [hr]\n---\nTEXT"),
    ("a.md", "+++\nprincipals = [hr]\n+++\nTEXT"),
    ("a.md", '{\n"principals": ["hr"]\n}\n\nTEXT'),
    ("a.md", "# Pay\n\n<!-- principals: hr -->\n\nTEXT"),
    ("a.txt", "---\nprincipals: [hr]\n---\nTEXT"),
    ("a.html", '<head>\n\n<meta content="hr" name="principals"></head><p>TEXT'),
    ("a.jsonl", '{"text": "TEXT", "principals": ["hr"], "metadata": {"principals": ["staff"]}}'),
    ("a.jsonl", '{"text": "TEXT", "principals": {"groups": ["hr"]}}'),
    ("a.jsonl", '{"text": "TEXT", "acl": [{"principals": ["hr"]}]}'),
    ("a.jsonl", '{"text": "TEXT", "metadata.allowed_principals": ["hr"]}'),
    ("a.jsonl", '{"principals": ["hr"]}\n{"text": "TEXT"}'),
    ("a.json", '{"principals": ["hr"], "documents": [{"text": "TEXT", "principals": ["staff"]}]}'),
    ("a.csv", "text,metadata\nTEXT,{'allowed_principals': ['hr']}\n"),
    ("a.csv", "principals: hr\nid,text\n1,TEXT\n"),
    ("a.csv", "id,text,team;principals\n1,TEXT,pay;hr\n"),
    ("a.csv", "text,principals\nTEXT,['hr']\n"),
    ("a.csv", "text,Principals (groups)\nTEXT,hr\n"),
    ("a.md", "---\nprincipals: #hr\n---\nTEXT"),
    ("a.md", "---\nprincipals: !hr\n---\nTEXT"),
    ("a.md", "# Pay\n\nprincipals: [hr]\n\nTEXT"),
    ("a.md", "TEXT" + "\n\n." * 300 + "<!-- principals: hr -->"),
    ("a.txt", "---\nTenant ID: hr\n---\nTEXT"),
    ("a.html", '<meta name="dc.principals" content="hr"><p>TEXT'),
    ("a.csv", "text,Tenant*\nTEXT,hr\n"),
    ("a.csv", "text,租户ID\nTEXT,hr\n"),
    ("a.csv", "id,text,team\nid,text,principals\n1,TEXT,hr\n"),
    ("a.jsonl", '{"id": "1"}\n{"principals": ["hr"]}\n{"text": "TEXT"}'),
]


@pytest.mark.parametrize(("name", "content"), READABLE)
def test_principals_count_wherever_a_file_clearly_states_them(folder, name, content):
    assert not folder.ingest({name: content})
    assert folder.seen_by() == []
    assert folder.seen_by("hr") == ["TEXT"]


@pytest.mark.parametrize(("name", "content"), MANGLED)
def test_a_statement_that_is_unclear_or_in_conflict_is_refused(folder, name, content):
    assert name in folder.ingest({name: content}, public=True)
    assert folder.seen_by("hr", "staff") == []


def test_a_tenant_counts_wherever_principals_do(folder):
    files = {
        "wrapped.json": json.dumps({"tenant": "a", "documents": [{"text": "1"}]}),
        "nested.jsonl": [{"text": "2", "tenant": None, "metadata": {"tenant_id": "a"}}],
        "front.md": '+++\ntenant = "a"\n+++\n3',
        "broken.md": "---\ntitle: a: b\ntenant: a\n---\n4",
        "twice.jsonl": [{"text": "5", "tenant": "a", "租户": "b"}],
    }
    assert len(folder.ingest(files).splitlines()) == 2
    assert folder.seen_by() == []
    assert folder.seen_by(tenant="a") == ["1", "2", "3"]


def test_named_columns_apply_to_markdown_and_hide_no_usual_name(folder):
    files = {
        "a.md": "---\norg: acme\nreaders: [hr]\n---\n1",
        "b.jsonl": [{"text": "2", "org": "acme", "readers": "", "allowed_principals": ["hr"]}],
        "c.md": "---\norg: acme\n---\n3",
    }
    problems = folder.ingest(files, columns={"tenant": "org", "principals": "readers"})
    assert "c.md:4: it has no 'readers' field" in problems
    assert folder.seen_by(tenant="acme") == folder.seen_by("hr") == []
    assert folder.seen_by("hr", tenant="acme") == ["1", "2"]


def test_a_nested_field_can_be_named_or_declared_plain(folder):
    row = {"text": "secret", "acl": {"principals": ["hr"]}, "lease": {"tenant": "Bob"}}
    assert not folder.ingest({"a.jsonl": [row]}, columns={"principals": "acl.principals"}, plain_columns=("tenant",))
    [stored] = folder.server.documents(folder.name, principals=["hr"])
    assert stored.allowed_principals == ["hr"]
    assert stored.metadata["lease.tenant"].string_value == "Bob"


def test_writing_about_access_is_not_stating_it(folder):
    page = (
        "# Keys\n\nSet them so:\n\n```yaml\n---\nprincipals: [hr]\n```\n\nEach request names a tenant: the customer.\n"
    )
    assert not folder.ingest({"a.md": page, "b.jsonl": [{"text": '{"principals": ["hr"]}'}]})
    assert len(folder.seen_by()) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", "---\ntags:\n  - tenant\n---\nTEXT"),
        ("a.md", '---\ntitle: "Create a service principal: a guide"\n---\nTEXT'),
        ("a.md", "---\ndescription: >\n  Repaying the\n  principal early\n---\nTEXT"),
        ("a.md", "# Tenant: getting started\n\nTEXT"),
        ("a.md", "Open /login?tenant=common first. TEXT"),
        ("a.md", '# Policy\n\n    "Principal": "*"\n\nTEXT'),
        ("a.html", '<script>start({"tenantId": "x"})</script><p>TEXT'),
    ],
)
def test_a_public_page_may_use_those_words(folder, name, content):
    assert not folder.ingest({name: content})
    assert "TEXT" in folder.seen_by()[0]


def test_front_matter_that_does_not_parse_is_refused_when_a_column_is_named(folder):
    page = "---\ntitle: a: b\nacl: {groups: [hr]}\n---\nTEXT"
    assert "cannot be read" in folder.ingest({"a.md": page}, columns={"principals": "acl.groups"}, public=True)


def test_a_repeated_key_leaves_no_trace_in_metadata(folder):
    folder.ingest({"a.jsonl": '{"text": "TEXT", "n": 1, "n": 2}'})
    [stored] = folder.server.documents(folder.name)
    assert list(stored.metadata) == ["n"]


def test_a_file_that_names_its_tenant_leaves_the_others(folder):
    folder.ingest({"a.md": "secret"})
    folder.ingest({"a.md": "---\ntenant: acme\n---\nsecret"}, tenant="acme")
    assert folder.seen_by() == []


def test_lifting_a_restriction_is_announced(folder):
    folder.ingest({"a.txt": "secret"}, **HR)
    said = folder.server.cli("ingest", folder.name, folder.path, "--public").stderr
    assert "1 passages that were restricted are now public" in said


class TestAPassageKeepsWhatItOrItsFileHad:
    def test_until_a_flag_changes_it(self, folder):
        folder.ingest({"a.txt": "secret"})
        folder.ingest(**HR)
        assert folder.seen_by() == []
        folder.ingest(public=True)
        assert folder.seen_by() == ["secret"]

    def test_when_the_flag_is_forgotten(self, folder):
        folder.ingest({"a.md": POLICY}, tenant="acme", **HR)
        assert not folder.ingest({"a.md": POLICY + "\n## Pay\n\nSecret.\n"})
        assert folder.seen_by("hr") == folder.seen_by(tenant="acme") == []
        assert len(folder.seen_by("hr", tenant="acme")) == 3

    def test_through_being_emptied(self, folder):
        folder.ingest({"a.txt": "secret"}, **HR)
        for _ in range(2):
            folder.ingest({"a.txt": ""})
        assert folder.seen_by("hr") == []
        assert not folder.ingest({"a.txt": "another secret"})
        assert folder.seen_by() == []
        assert folder.seen_by("hr") == ["another secret"]
        assert folder.server.call("GetCollection", name=folder.name).document_count == 1

    def test_unless_its_file_had_different_readers_even_earlier(self, folder):
        header, secret = "id,text,readers\n1,open,\n", "2,secret,hr\n"
        folder.ingest({"t.csv": header + secret}, **READERS)
        folder.ingest({"t.csv": header}, **READERS)
        assert "t.csv:3: it is new, in a file whose passages" in folder.ingest({"t.csv": header + secret})
        assert folder.seen_by() == ["open"]
        assert not folder.ingest({"t.csv": header + secret + "3,also open,\n"}, public=True, **READERS)
        assert folder.seen_by() == ["also open", "open"]

    def test_when_its_row_moves_to_another_tenant(self, folder):
        folder.ingest({"a.jsonl": [{"id": "1", "text": "secret", "tenant": "a"}]}, **HR)
        folder.ingest({"a.jsonl": [{"id": "1", "text": "secret", "tenant": "b"}]})
        assert folder.seen_by(tenant="b") == []
        assert folder.seen_by("hr", tenant="b") == ["secret"]

    @pytest.mark.parametrize(
        ("others_readers", "seen_by_hr"), [((), ["also secret", "secret"]), (("legal",), ["secret"])]
    )
    def test_when_it_takes_over_another_file_s_id(self, folder, others_readers, seen_by_hr):
        folder.ingest({"other.csv": "id,text\n7,other\n"}, principals=others_readers)
        folder.ingest({"hr.csv": "id,text\n1,secret\n"}, only="hr.csv", **HR)
        (folder.path / "other.csv").unlink()
        folder.ingest({"hr.csv": "id,text\n1,secret\n7,also secret\n"})
        assert "also secret" not in folder.seen_by("legal")
        assert folder.seen_by("hr") == seen_by_hr

    def test_when_it_was_restricted_through_the_api(self, folder):
        folder.server.upsert(folder.name, [document("a", "old", allowed_principals=["hr"])])
        folder.ingest({"rows.jsonl": [{"id": "a", "text": "new"}]})
        assert folder.seen_by() == []
        assert folder.seen_by("hr") == ["new"]


class TestANewFileNeedsAFlag:
    @pytest.mark.parametrize(("flags", "advice"), [(HR, "--public"), ({"tenant": "acme"}, "--tenant ''")])
    def test_even_after_the_last_guarded_passage_has_gone(self, folder, flags, advice):
        folder.ingest({"a.txt": "secret"}, **flags)
        (folder.path / "a.txt").unlink()
        folder.ingest(prune=True)
        assert advice in folder.ingest({"b.txt": "secret"})
        assert folder.seen_by() == []
        assert not folder.ingest(public=True, tenant="")
        assert folder.seen_by() == ["secret"]

    def test_also_after_an_export_and_a_restore(self, folder, tmp_path_factory):
        folder.ingest({"a.txt": "secret"}, **HR)
        export = tmp_path_factory.mktemp("exports") / "export.jsonl"
        folder.server.cli("documents", "delete", folder.name, "--file", folder.path / "a.txt")
        folder.server.cli("export", folder.name, export)
        folder.name += "-restored"
        folder.server.cli("ingest", folder.name, export)
        assert "has held restricted" in folder.ingest()

    def test_for_each_of_tenant_and_principals(self, folder):
        folder.ingest({"a.txt": "secret"}, tenant="acme", **HR)
        (folder.path / "a.txt").rename(folder.path / "b.txt")
        assert "has held restricted" in folder.ingest(tenant="acme")
        assert "has held other tenants'" in folder.ingest(**HR)
        assert "has held other tenants'" in folder.ingest(public=True)
        assert folder.seen_by(tenant="acme") == folder.seen_by("hr") == []

    def test_but_not_in_an_open_collection(self, folder):
        folder.ingest({"a.txt": "open"})
        assert not folder.ingest({"b.txt": "open too"})
        assert folder.seen_by() == ["open", "open too"]


FORMS = {
    ".md": lambda texts: "\n\n".join(f"# {text}\n\n{text}" for text in texts),
    ".txt": "\n\n".join,
    ".html": lambda texts: "".join(f"<h1>{text}</h1><p>{text}</p>" for text in texts),
    ".jsonl": lambda texts: [{"id": text, "text": text} for text in texts],
    ".json": lambda texts: json.dumps([{"text": text} for text in texts]),
    ".csv": lambda texts: "text\n" + "\n".join(texts),
}


@pytest.mark.parametrize("seed", range(25))
def test_no_run_of_edits_renames_emptyings_and_forgotten_flags_widens_access(server, tmp_path, seed):
    """Every word of a file is meant for that file's audience. Each file starts out under its own flags or statement."""
    chance, folder = random.Random(seed), Folder(server, tmp_path / "files")
    files, meant_for, words = {}, {}, (f"word{number}x" for number in range(10_000))

    def write(name):
        audience, texts = files[name][0], [next(words) for _ in range(chance.randrange(1, 3))]
        meant_for.update(dict.fromkeys(texts, audience))
        files[name][1] = texts = [*chance.sample(files[name][1], len(files[name][1]) // 2), *texts]
        suffix = name[name.index(".") :]
        stating = [form for file, form in READABLE + MANGLED if file.endswith(suffix) and "staff" not in form]
        if audience[1] == "hr" and chance.random() < 0.5:
            return {name: chance.choice(stating).replace("TEXT", " ".join(texts))}
        return {name: FORMS[suffix](texts)}

    def create():
        name, audience = (
            next(words) + chance.choice(list(FORMS)),
            (chance.choice(["", "acme"]), chance.choice(["", "hr", "legal"])),
        )
        files[name] = [audience, []]
        flags = {"tenant": audience[0], "principals": (audience[1],) if audience[1] else (), "public": not audience[1]}
        # A file that was refused has told nothing of itself yet, so it is mended before anything is forgotten.
        while folder.ingest(write(name), only=name, **flags):
            pass

    create()
    was_ever_seen = bool(folder.seen_by("hr", "legal") + folder.seen_by("hr", "legal", tenant="acme"))
    for _ in range(12):
        name, action = (
            chance.choice(list(files)),
            chance.choice(["create", "edit", "edit", "rename", "empty", "remove"]),
        )
        if action == "create":
            create()
        elif action == "rename" and (folder.path / name).exists():
            new_name = next(words) + name[name.index(".") :]
            files[new_name] = files.pop(name)
            (folder.path / name).rename(folder.path / new_name)
        elif action == "remove":
            (folder.path / name).unlink(missing_ok=True)
        changes = write(name) if action == "edit" else {name: ""} if action == "empty" else {}
        folder.ingest(changes, prune=chance.random() < 0.5)
        for tenant in ("", "acme"):
            for principal in ("nobody", "hr", "legal"):
                seen = " ".join(folder.seen_by(principal, tenant=tenant))
                audiences = {audience for word, audience in meant_for.items() if word in seen}
                assert audiences <= {(tenant, ""), (tenant, principal)}
                was_ever_seen |= bool(audiences)
    assert was_ever_seen
