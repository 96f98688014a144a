"""The texts that a reranker is given: each passage whole, or its excerpt. Each is made just before it is scored."""

from collections.abc import Sequence
from functools import cached_property

from shortlist.models.protocol import Text
from shortlist.text.excerpts import Excerpter, is_short, usual_tokens
from shortlist.text.synonyms import Glosser, Thesaurus
from shortlist.values.checkpoints import checkpointed
from shortlist.values.collections import Reading
from shortlist.values.documents import Passage


class Reader:
    """Prepares passages for one query. With `thesauri`, the query's words are put beside their synonyms."""

    def __init__(self, query: str, language: str = "", thesauri: Sequence[Thesaurus] = ()) -> None:
        self.query = query
        self.language = language
        self.thesauri = thesauri

    @cached_property
    def excerpt_tokens(self) -> int:
        return usual_tokens(self.query)

    @cached_property
    def excerpter(self) -> Excerpter:
        return Excerpter(self.query, self.language)

    @cached_property
    def glosser(self) -> Glosser:
        return Glosser(self.query, self.thesauri)

    def texts(self, passages: Sequence[Passage], reading: Reading) -> list[Text]:
        return [self._text(passage, reading) for passage in checkpointed(passages)]

    def _text(self, passage: Passage, reading: Reading) -> Text:
        whole = passage.whole
        if self.thesauri or (reading == "excerpt" and not is_short(whole, self.excerpt_tokens)):
            return _EditedText(whole, passage, self, reading)
        return Text(whole)


class _EditedText(Text):
    def __init__(self, whole: str, passage: Passage, reader: Reader, reading: Reading) -> None:
        super().__init__(whole)
        self._passage = passage
        self._reader = reader
        self._is_excerpt = reading == "excerpt"
        self._read: str | None = None
        uids = [thesaurus.uid for thesaurus in reader.thesauri]
        self.edition = repr((reading, reader.language, len(passage.heading), passage.is_distant, uids))

    def estimate(self, most: int) -> int:
        return super().estimate(min(most, self._reader.excerpt_tokens) if self._is_excerpt else most)

    def read(self) -> str:
        if self._read is None:
            passage = self._reader.glosser.gloss(self._passage) if self._reader.thesauri else self._passage
            self._read = self._reader.excerpter.excerpt(passage) if self._is_excerpt else passage.whole
            self.is_shortened = len(self._read) < len(passage.whole)
        return self._read
