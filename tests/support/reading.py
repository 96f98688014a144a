"""Reads files as `shortlist ingest` does, without a server."""

from contextlib import contextmanager

from shortlist.ingest.options import IngestOptions
from shortlist.ingest.passages import FileReader
from shortlist.ingest.stats import BadInputError, IngestStats
from shortlist.ingest.trees import SourceFile


@contextmanager
def reading(folder):
    """Yields a function that writes a file and returns its documents and bad rows. Its `said` has the remarks."""
    readers = {}

    def read(name, content, **options):
        path = folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        read.said.clear()
        stats = IngestStats(say=read.said.append)
        reader = readers.setdefault(repr(options), FileReader(IngestOptions("c", **options), stats))
        with reader.open(path) as text:
            found = list(reader.read(SourceFile(path, [str(path)], name), text))
        return [passage if isinstance(passage, BadInputError) else passage.document for passage in found]

    read.said = []
    try:
        yield read
    finally:
        for reader in readers.values():
            reader.close()
