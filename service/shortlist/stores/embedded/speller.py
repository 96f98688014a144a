"""Finds the other spellings of a query's words that the caller's own documents have."""

from collections.abc import Iterable, Sequence
from itertools import islice

from shortlist.stores.embedded.keyword_search import KeywordSearcher, Restriction, Variant
from shortlist.stores.embedded.keyword_statistics import Readable
from shortlist.text import spelling
from shortlist.text.terms import Analyzer
from shortlist.values.checkpoints import checkpoint

# Each costs a few hundred lookups.
_MAX_CORRECTED_WORDS = 4
_MAX_CORRECTIONS = 8
_MAX_WORDS = 32


class Speller:
    """Whether a word is known is judged within the scope, so a word that only forbidden documents hold is unknown."""

    def __init__(
        self,
        analyzer: Analyzer,
        searcher: KeywordSearcher,
        readable: Readable,
        restriction: Restriction | None,
    ) -> None:
        self._analyzer = analyzer
        self._searcher = searcher
        self._readable = readable
        # Tried in turn, the quickest first.
        self._scopes = [restriction]

    def variants(self, query: str) -> list[Variant]:
        words = spelling.plain_words(query, self._analyzer)[:_MAX_WORDS]
        if (scope := self._scopes[-1]) and not scope.is_quick:
            # Most of a query's words are in its best matches, which are far quicker to look in than the whole scope.
            terms = {term: 1 for word in words if word.may_be_misspelt for term in word.terms}
            self._scopes.insert(0, self._searcher.best_as_restriction(self._readable, terms, scope))
        variants = []
        for joined, apart in spelling.joinings(words, self._analyzer).items():
            if self._frequency(joined):
                variants.append(Variant([joined], unless=apart if self._has_all(apart) else ()))
        corrected = 0
        for word in dict.fromkeys(word for word in words if word.may_be_misspelt):
            if corrected < _MAX_CORRECTED_WORDS and not self._is_known(word.terms[0]):
                corrected += 1
                variants += self._correct(word)
        return variants

    def _correct(self, word: spelling.Word) -> list[Variant]:
        checkpoint()
        near = spelling.corrections(word, self._analyzer)
        if corrections := self._known(near, _MAX_CORRECTIONS):
            return [Variant(corrections)]
        for halves in spelling.halves(word, self._analyzer):
            if self._has_all(halves):
                return [Variant([half]) for half in halves]
        return []

    def _has_all(self, terms: Sequence[str]) -> bool:
        return all(map(self._frequency, terms)) and len(self._known(terms, len(terms))) == len(terms)

    def _known(self, terms: Iterable[str], most: int) -> Sequence[str]:
        return list(islice(filter(self._is_known, filter(self._frequency, terms)), most))

    def _is_known(self, term: str) -> bool:
        return any(self._searcher.has_word(self._readable, term, scope) for scope in self._scopes)

    def _frequency(self, term: str) -> int:
        return self._searcher.word_frequency(self._readable.partition, term)
