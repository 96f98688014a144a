"""Ingest never lets more callers read a text unless a flag, or the file itself, says so."""

import json

import pytest

from shortlist.mirror.options import IngestOptions
from shortlist.mirror.report import Report
from shortlist.mirror.run import ingest
from tests.support.drives import write_files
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

    def ingest(self, files=None, only="", columns=None, plain_columns=None, **options):
        """Writes the files first. Returns the problems."""
        write_files(self.path, files or {})
        said = []
        report = Report(say=said.append)
        reading = {name: value for name, value in (("columns", columns), ("plain_columns", plain_columns)) if value}
        ingest(self.server.client, [self.path / only], IngestOptions(self.name, reading=reading, **options), report)
        return "\n".join(said) if report.problems else ""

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
    assert "c.md: it has no 'readers' field" in problems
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
    assert [key for key in stored.metadata if not key.startswith("file_")] == ["n"]


def test_a_file_that_names_its_tenant_leaves_the_others(folder):
    folder.ingest({"a.md": "secret"})
    folder.ingest({"a.md": "---\ntenant: acme\n---\nsecret"})
    assert (folder.seen_by(), folder.seen_by(tenant="acme")) == ([], ["secret"])


def test_lifting_a_restriction_takes_a_flag_of_its_own_and_is_announced(folder):
    folder.ingest({"a.txt": "secret"}, **HR)
    assert "--lift-restrictions would" in folder.server.cli("ingest", folder.name, folder.path, "--public").stderr
    assert folder.seen_by() == []
    said = folder.server.cli("ingest", folder.name, folder.path, "--public", "--lift-restrictions").stdout
    assert "files: 1 opened" in said
    assert folder.seen_by() == ["secret"]


class TestAPassageKeepsWhatItOrItsFileHad:
    def test_until_a_flag_changes_it(self, folder):
        folder.ingest({"a.txt": "secret"})
        folder.ingest(**HR)
        assert folder.seen_by() == []
        folder.ingest(public=True, lift_restrictions=True)
        assert folder.seen_by() == ["secret"]

    def test_when_the_flag_is_forgotten(self, folder):
        folder.ingest({"a.md": POLICY}, tenant="acme", **HR)
        assert not folder.ingest({"a.md": POLICY + "\n## Pay\n\nSecret.\n"})
        assert folder.seen_by("hr") == folder.seen_by(tenant="acme") == []
        assert len(folder.seen_by("hr", tenant="acme")) == 3

    def test_through_being_emptied(self, folder):
        folder.ingest({"a.md": "---\nprincipals: hr\n---\nsecret"})
        for _ in range(2):
            folder.ingest({"a.md": ""})
        assert folder.seen_by("hr") == []
        assert not folder.ingest({"a.md": "another secret"})
        assert folder.seen_by() == []
        assert folder.seen_by("hr") == ["another secret"]
        assert folder.server.call("GetCollection", name=folder.name).document_count == 1

    def test_unless_its_file_had_different_readers_even_earlier(self, folder):
        header, secret = "id,text,readers\n1,open,\n", "2,secret,hr\n"
        folder.ingest({"t.csv": header + secret}, **READERS)
        folder.ingest({"t.csv": header}, **READERS)
        assert "t.csv:3: it is new, in a file whose passages" in folder.ingest({"t.csv": header + "2,secret,\n"})
        assert folder.seen_by() == ["open"]
        assert not folder.ingest({"t.csv": header + secret + "3,also open,\n"}, public=True, **READERS)
        assert folder.seen_by() == ["also open", "open"]

    def test_when_its_row_moves_to_another_tenant(self, folder):
        folder.ingest({"a.jsonl": [{"id": "1", "text": "secret", "tenant": "a"}]}, **HR)
        folder.ingest({"a.jsonl": [{"id": "1", "text": "secret", "tenant": "b"}]})
        assert folder.seen_by(tenant="b") == []
        assert folder.seen_by("hr", tenant="b") == ["secret"]

    def test_when_the_column_of_readers_is_forgotten(self, folder):
        folder.ingest({"t.csv": "id,text,readers\n1,open,\n"}, **READERS)
        assert not folder.ingest({"t.csv": "id,text,readers\n1,open,\n2,secret,hr\n"})
        assert (folder.seen_by(), folder.seen_by("hr")) == (["open"], ["open", "secret"])

    def test_when_it_replaces_what_was_restricted_through_the_api(self, folder):
        folder.server.upsert(folder.name, [document("a", "old", allowed_principals=["hr"])])
        assert "belongs to a document that no file wrote" in folder.ingest({"rows.jsonl": [{"id": "a", "text": "new"}]})
        assert folder.seen_by("hr") == ["old"]
        assert not folder.ingest(replace=True)
        assert (folder.seen_by(), folder.seen_by("hr")) == ([], ["new"])


class TestANewFileNeedsARule:
    @pytest.mark.parametrize(("field", "advice"), [("principals", "--public"), ("tenant", "--tenant ''")])
    def test_even_after_the_last_guarded_passage_has_gone(self, folder, field, advice):
        folder.ingest({"a.md": f"---\n{field}: acme\n---\nsecret"})
        (folder.path / "a.md").unlink()
        folder.ingest(prune=True)
        assert advice in folder.ingest({"b.txt": "secret"})
        assert folder.seen_by() == []
        assert not folder.ingest(public=True, tenant="")
        assert folder.seen_by() == ["secret"]

    def test_also_after_an_export_and_a_restore(self, folder, tmp_path_factory):
        folder.ingest({"a.md": "---\nprincipals: hr\n---\nsecret"})
        export = tmp_path_factory.mktemp("exports") / "export.jsonl"
        folder.server.cli("documents", "delete", folder.name, "--file", folder.path / "a.md")
        folder.server.cli("export", folder.name, export)
        folder.name += "-restored"
        folder.server.cli("ingest", folder.name, export)
        assert "has held restricted" in folder.ingest({"b.txt": "new"})
        assert folder.seen_by("hr") == ["secret"]

    def test_for_each_of_tenant_and_principals(self, folder):
        folder.server.upsert(folder.name, [document("a", "x", allowed_principals=["legal"])], tenant="beta")
        assert "has held other tenants'" in folder.ingest({"a/1.txt": "secret"}, only="a", **HR)
        assert "has held restricted" in folder.ingest({"b/1.txt": "another"}, only="b", tenant="acme")
        assert folder.seen_by(tenant="acme") == folder.seen_by("hr") == []

    def test_but_not_in_an_open_collection_whichever_file_is_stored_first(self, folder):
        folder.ingest({"a.txt": "open"})
        files = {f"{n}.md": f"---\nprincipals: hr\n---\n{n}" if n % 2 else str(n) for n in range(100)}
        assert not folder.ingest(files)
        assert len(folder.seen_by()) == 51
