"""Which column of a table, or field of a JSON object, plays which part in a document."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

# Earlier names win. Any other column becomes metadata.
USUAL_NAMES = {
    "id": ("id", "_id", "doc_id", "document_id", "编号"),
    "text": ("text", "content", "contents", "body", "passage", "page_content", "正文", "内容", "文本"),
    "title": ("title", "标题"),
    "source": ("source", "url", "来源"),
    "section": ("section",),
    "tenant": ("tenant", "tenant_id", "租户"),
    "principals": ("allowed_principals", "principals"),
    "vector": ("vector",),
}


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Blind to letter case, width, invisible characters, and how words are set apart."""
    return re.sub(r"[\s_\-\u00ad\u200b-\u200f\u2060\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def assign_roles(names: Iterable[str], named: Mapping[str, str]) -> dict[str, str]:
    """Maps each role to one of `names`. A role that the user `named` a column for gets that column or none."""
    names = list(names)
    by_plain_name = {plain_name(name): name for name in reversed(names)}

    def find(wanted: str) -> str | None:
        return wanted if wanted in names else by_plain_name.get(plain_name(wanted))

    roles = {role: name for role, wanted in named.items() if (name := find(wanted)) is not None}
    for role, usual in USUAL_NAMES.items():
        found = [name for name in map(find, usual) if name is not None and name not in roles.values()]
        if found and role not in named:
            roles[role] = found[0]
    return roles
