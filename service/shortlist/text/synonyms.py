"""Adds to a query the other names for what it mentions."""

from collections import defaultdict
from functools import lru_cache

from shortlist.text.scripts import normalize
from shortlist.text.terms import Analyzer
from shortlist.values.collections import SynonymGroups

_MAX_ADDED = 32
_TABLES_KEPT = 32

_Phrase = tuple[str, ...]


def expand(query: str, groups: SynonymGroups, language: str) -> str:
    """`k8s pods` becomes `k8s (Kubernetes) pods`, which suits keywords, an embedder and a reranker alike."""
    analyzer, table = Analyzer(language), _table(groups, language)
    normal = normalize(query)
    units = list(analyzer.units(normal))
    keys, longest = tuple(key for key, _ in units), max(map(len, table), default=0)
    mentions: list[tuple[int, _Phrase]] = []
    at = 0
    while at < len(keys):
        phrase = next((keys[at : at + size] for size in range(longest, 0, -1) if keys[at : at + size] in table), ())
        # "it" is not the department.
        word = units[at][1][0]
        if phrase and (len(phrase) > 1 or word.isupper() or not analyzer.is_stop_word(word)):
            mentions.append((units[at + len(phrase) - 1][1].end(), phrase))
        at += len(phrase) or 1
    said = {phrase for _, phrase in mentions}
    pieces, start, room = [], 0, _MAX_ADDED
    for end, phrase in mentions:
        if others := [(other, term) for other, term in table[phrase].items() if other not in said][:room]:
            pieces.append(f"{normal[start:end]} ({', '.join(term for _, term in others)})")
            said.update(other for other, _ in others)
            start, room = end, room - len(others)
    return "".join(pieces) + normal[start:] if pieces else query


@lru_cache(_TABLES_KEPT)
def _table(groups: SynonymGroups, language: str) -> dict[_Phrase, dict[_Phrase, str]]:
    """For each phrase, the terms of every group that has it, as they were written."""
    analyzer, table = Analyzer(language), defaultdict[_Phrase, dict[_Phrase, str]](dict)
    for group in groups:
        terms = {tuple(key for key, _ in analyzer.units(normalize(term))): term for term in group}
        terms.pop((), None)
        for phrase in terms:
            table[phrase] |= terms
    return dict(table)
