"""Turns HTML into plain text, and leaves plain text as it is."""

import html
import re
from functools import cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.tables.kernels import Strings, changed_where, distinct, matches, series, strings

# `a<b and c>d` and `size <S>` have none of these.
_EVIDENCE = r"""(?i)<(/[a-z][\w:]*\s*>|(br|p|li|hr|div|ul)\s*/?>|[a-z][\w:]*\s+[\w:-]+=["'\w]|!--)"""
_ESCAPED_EVIDENCE = r"(?i)&lt;(/[a-z]\w*|br ?/?)&gt;"
_UNSEEN = r"(?is)<!--.*?-->|<script\b.*?</script>|<style\b.*?</style>"
_ATTRIBUTES = r"""(?:\s(?:=\s*"[^"]*"|=\s*'[^']*'|[^<>])*)?/?>"""
_INLINE_TAG = rf"(?i)</?(?:a|b|i|u|em|strong|span|font|sub|sup|small|mark){_ATTRIBUTES}"
_GAP = rf"(?:[\s\x{{a0}}]|&nbsp;|<[/!?]?[a-zA-Z][\w:-]*{_ATTRIBUTES})"
# A lone space is not matched, which spares a replacement for each word.
_GAPS = rf"{_GAP}{{2,}}|[\t\n\r\x{{a0}}]|&nbsp;|<[/!?]?[a-zA-Z][\w:-]*{_ATTRIBUTES}"
_ENTITY = r"&#?[0-9A-Za-z]{1,31};"


def plain_text(cells: pd.Series) -> pd.Series:
    values = strings(cells)
    return series(changed_where(values, matches(values, "[<&]"), _plain), cells.index)


def _plain(cells: pa.Array) -> Strings:
    values, codes = distinct(cells)
    tagged = matches(values, _EVIDENCE)
    # Feeds often escape their HTML once more.
    escaped = ~tagged & matches(values, _ESCAPED_EVIDENCE)
    values = changed_where(changed_where(values, escaped, _without_entities), tagged | escaped, _without_tags)
    return changed_where(values, matches(values, "&"), _without_entities).take(codes)


def _without_tags(values: pa.Array) -> pa.Array:
    for pattern, replacement in ((_UNSEEN, " "), (_INLINE_TAG, ""), (_GAPS, " ")):
        values = pc.replace_substring_regex(values, pattern, replacement)
    return pc.utf8_trim_whitespace(values)


def _without_entities(values: pa.Array) -> Strings:
    # Most cells have only `&amp;`, which needs no Python.
    others = matches(values, r"&(#|[^a\W]|a[^m\W]|am[^p\W]|amp\w)\w*;")
    return changed_where(
        pc.replace_substring(values, "&amp;", "&"), others, lambda _: _unescaped(values.filter(others))
    )


def _unescaped(values: pa.Array) -> pa.Array:
    # On a whole cell, html.unescape would also change `cut&copy`, which has no semicolon.
    entity, character = re.compile(_ENTITY), cache(html.unescape)
    return pa.array([entity.sub(lambda found: character(found[0]), cell) for cell in values.to_pylist()], values.type)
