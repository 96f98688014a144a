"""Gives passages all that comes from their file's path and record, and takes it off again when those change."""

import hashlib
import re
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath

from shortlist.text.terms import ANY_LANGUAGE
from shortlist.values import limits
from shortlist.values.documents import Document
from shortlist.values.files import FilePassage, FileRecord
from shortlist.values.filters import Metadata

_NAMELESS_FILES = ("index", "readme")
_LONGEST_NAME = 200
# Notion and Confluence put a page's id in the name of its file.
_EXPORT_ID = re.compile(r"[ _](?:[0-9a-f]{32}|\d{7,})$")


class Namer:
    """For one pass over one file. It notes what a later pass cannot tell from the passages."""

    def __init__(self, file: FileRecord) -> None:
        path = PurePosixPath(file.path)
        self._file = file
        self._stem = _EXPORT_ID.sub("", path.stem)
        self._title = " ".join(self._stem.split())[:_LONGEST_NAME]
        facts = {"file_name": path.name, "file_type": path.suffix[1:].lower(), "file_modified": file.modified}
        self._metadata: Metadata = {**{key: value for key, value in facts.items() if value}, **file.metadata}
        self._made_ids = Counter[tuple[str, str]]()
        self.head_id = ""
        self.is_titled_by_name = False

    def name(self, passage: FilePassage, tenant: str) -> Document:
        is_head, needs_title = passage.is_prose and not self.head_id, passage.is_prose and not passage.document.title
        return self._named(passage.document, tenant, is_head=is_head, needs_title=needs_title)

    def rename(self, document: Document, tenant: str, former: Namer) -> Document:
        """As if the file had been read under this record, and not under that of `former`."""
        was = former._file
        is_head = document.id == was.head_id
        has_name_alias = is_head and document.aliases[-1:] == former._alias(document.title)
        has_made_id = was.path != self._file.path and document.id.startswith(_made_id(document))
        plain = replace(
            document,
            id="" if has_made_id else document.id,
            source="" if document.source == (was.url or was.path) else document.source,
            aliases=document.aliases[:-1] if has_name_alias else document.aliases,
            metadata={key: value for key, value in document.metadata.items() if former._metadata.get(key) != value},
        )
        needs_title = was.is_titled_by_name and document.title == former._title
        return self._named(plain, tenant, is_head=is_head, needs_title=needs_title)

    def _named(self, document: Document, tenant: str, *, is_head: bool, needs_title: bool) -> Document:
        title = self._title if needs_title else document.title
        aliases = (*document.aliases, *self._alias(title)) if is_head else document.aliases
        added = [(key, value) for key, value in self._metadata.items() if key not in document.metadata]
        named = replace(
            document,
            title=title,
            origin=self._file.path,
            source=document.source or self._file.url or self._file.path,
            aliases=tuple(dict.fromkeys(aliases))[: limits.ALIASES],
            metadata={**document.metadata, **dict(added[: limits.METADATA_KEYS - len(document.metadata)])},
        )
        if not named.id:
            self._made_ids[tenant, id_] = count = self._made_ids[tenant, (id_ := _made_id(named))] + 1
            named.id = id_ if count == 1 else f"{id_}-{count}"
        self.head_id = named.id if is_head else self.head_id
        self.is_titled_by_name |= needs_title
        return named

    def _alias(self, title: str) -> tuple[str, ...]:
        """The file's name, if it says more than the title."""
        words = re.sub(r"[-_]+", " ", self._stem).strip()
        is_known = set(ANY_LANGUAGE.terms(words)) <= set(ANY_LANGUAGE.terms(title))
        return (
            () if is_known or self._stem.isdecimal() or self._stem.lower() in _NAMELESS_FILES else (words[: limits.ID],)
        )


def _made_id(document: Document) -> str:
    """From the file and the content, so that an edit elsewhere in the file leaves it alone."""
    content = (document.origin, "", document.title, document.section, document.text)
    digest = hashlib.sha256("\0".join(content).encode()).hexdigest()
    return f"{document.origin.rpartition('/')[2][:_LONGEST_NAME]}#{digest[:16]}"
