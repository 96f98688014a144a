"""Folders on disk, and a collection to mirror them into."""

import json
from contextlib import nullcontext
from pathlib import Path

from shortlist.cli.ingest import run_ingest
from shortlist.mirror.options import IngestOptions


def write_files(folder, files):
    """A list stands for JSON Lines."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = "".join(json.dumps(row) + "\n" for row in content) if isinstance(content, list) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_rules(path, rules):
    Path(path).write_text("".join(f"{json.dumps(name)} = {json.dumps(readers)}\n" for name, readers in rules.items()))
    return Path(path)


class Folders:
    write = staticmethod(write_files)

    def __init__(self, server, capsys, **settings):
        self.server, self.name, self._capsys = server, server.collection(**settings), capsys

    def ingest(self, *paths, status=0, run=run_ingest, rules=None, **options):
        """Returns what it printed."""
        asked = IngestOptions(self.name, access=rules and write_rules("rules.toml", rules), **options)
        ended_with = run(nullcontext(self.server.client), list(map(Path, paths)), asked)
        printed = "".join(self._capsys.readouterr())
        assert ended_with == status, printed
        return printed

    def stored(self, **scope):
        return sorted((found.source, found.text) for found in self.server.documents(self.name, **scope))

    def seen_by(self, *principals, **scope):
        return self.server.texts(self.name, *principals, **scope)
