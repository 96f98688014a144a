"""A token estimate that needs no tokenizer, for providers' limits and context budgets."""

from bisect import bisect_right
from math import ceil

_DIGITS_AND_SYMBOLS = bytes(byte for byte in range(33, 127) if not chr(byte).isalpha())
# No token is estimated at more characters than this, which bounds how much of a text need be looked at.
LETTERS_PER_TOKEN = 4
# Fits the 512-token window of most self-hosted models, even when the estimate is a quarter short.
SAFE_TOKENS = 384


def estimate_tokens(text: str) -> int:
    """Four ASCII letters or spaces make a token; every other character, such as a Chinese one, is a token."""
    letters = len(text.encode("ascii", "ignore").translate(None, _DIGITS_AND_SYMBOLS))
    return len(text) - letters + ceil(letters / LETTERS_PER_TOKEN)


def clip_to_tokens(text: str, limit: int) -> str:
    """The longest start of `text` that is estimated at `limit` tokens or fewer."""
    text = text[: max(limit, 0) * LETTERS_PER_TOKEN]
    if estimate_tokens(text) <= limit:
        return text
    too_long = bisect_right(range(len(text) + 1), limit, key=lambda length: estimate_tokens(text[:length]))
    return text[: max(too_long - 1, 0)]
