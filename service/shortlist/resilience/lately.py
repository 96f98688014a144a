"""A set that forgets."""

from time import monotonic


class Lately:
    """The owners that were added within the last second. Any thread may look."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def add(self, owner: str) -> None:
        now = monotonic()
        self._until = {other: until for other, until in self._until.items() if until > now} | {owner: now + 1}

    def __contains__(self, owner: str) -> bool:
        return owner in self._until and monotonic() < self._until.get(owner, 0)
