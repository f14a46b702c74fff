"""Splits Chinese and other text into whole words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain

from recbole_mm.features.towers import clip

_MARKUP = re.compile(r"</?[a-z][^<>]{0,200}>")
_HAN = "\u3400-\u9fff"
_RUNS = re.compile(rf"([{_HAN}]+)|([^\W_{_HAN}]+)")


def split_words(text: str, limit: int) -> list[str]:
    """The first `limit` words, in lower case, without punctuation or HTML tags."""
    import rjieba

    plain = _MARKUP.sub(" ", unicodedata.normalize("NFKC", clip(text, limit)).casefold())
    return list(chain(*(rjieba.cut(chinese) if chinese else [word] for chinese, word in _RUNS.findall(plain))))[:limit]


def frequent_words(texts: Iterable[list[str]]) -> list[str]:
    """All words, the most frequent first."""
    counts = Counter(chain.from_iterable(texts))
    return sorted(counts, key=lambda word: (-counts[word], word))
