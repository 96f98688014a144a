"""Reads files as the server does, without one."""

from contextlib import closing, contextmanager

from shortlist.indexing.files.naming import Namer
from shortlist.reading.sandbox import Sandbox
from shortlist.values.errors import BadInputError
from shortlist.values.files import FileRecord, ReadOptions
from shortlist.values.spool import read_spool
from shortlist.wire.documents import document_message


@contextmanager
def reading(folder):
    """Yields a function that writes a file and returns its documents and bad rows. Its `said` has the remarks."""

    def read(name, content, **options):
        path, namer = folder / name, Namer(FileRecord(name, ""))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        found = sandbox.read(path, ReadOptions(**options), folder / "spool")
        read.said = found.notes
        rows = [(it.line, document_message(namer.name(it, ""))) for batch in read_spool(found.spool) for it in batch]
        bad = [(problem.line, BadInputError(problem.message, problem.line)) for problem in found.problems]
        return [row for _, row in (sorted(rows + bad, key=lambda pair: pair[0]) if bad else rows)]

    with closing(Sandbox()) as sandbox:
        yield read
