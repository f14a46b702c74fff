"""Reads cells as numbers, as people write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.tables.arrays import TEXT, mask_of
from dataset_converters.tables.kernels import Strings, distinct, matches, strings
from dataset_converters.tables.reading import Table

NO_VALUE = (
    *("", "na", "n/a", "#n/a", "#div/0!", "#value!", "#ref!", "nan", "null", "none", "\\n"),
    *("-", "--", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"),
)
# A list, because any three capitals would also take `12 PCS` and `SKU 12` for prices.
_CURRENCY_CODES = (
    "AED|ARS|AUD|BDT|BGN|BHD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JOD|JPY|KES|KRW|KWD|"
    "KZT|LKR|MAD|MXN|MYR|NGN|NOK|NZD|OMR|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|SAR|SEK|SGD|THB|TND|TRY|TWD|UAH|USD|VND|ZAR"
)
_CURRENCY = rf"(?:[A-Z]{{0,3}}\p{{Sc}}|{_CURRENCY_CODES}|usd|eur|gbp|[Kk]r\.?|zł|Kč|Ft|lei|Rs\.?|Rp\.?|TL|元|円)"
_AMOUNT = rf"^(?P<sign>[-+]?){_CURRENCY}? ?(?P<digits>[-+]?[\d.,' ]*\d)(?:[.,]-)? ?{_CURRENCY}?$"
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_WITH_POINT = r"^[-+]?(\d+|[1-9]\d{0,2}(,\d\d)*([, ']\d{3})+)?(\.\d+)?$"
_WITH_COMMA = r"^[-+]?(\d+|[1-9]\d{0,2}([. ']\d{3})+)?(,\d+)?$"
_CAST_TRIAL_CELLS = 1000


def blank(cells: pd.Series) -> pd.Series:
    return pd.Series(_blank(strings(cells)), cells.index)


def as_numbers(cells: pd.Series) -> pd.Series:
    """NaN where a cell is no number. `4,5` and `$1,299.50` are numbers; `1,299` is one if its column shows which."""
    values = strings(cells).fill_null("")
    found = _cast(values)
    if found is None:
        spellings, codes = distinct(values)
        found = read_spellings(spellings)[0][codes]
    return pd.Series(np.where(np.isinf(found), np.nan, found), cells.index)


def numbers(table: Table, column: str) -> pd.Series:
    values = as_numbers(table.cells[column])
    table.refuse(~blank(table.cells[column][values.isna()]), column, "is not a number such as 4 or 4.5")
    return values


def read_spellings(spellings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The number that each of a column's distinct cells spells, or NaN; and which cells could be read two ways."""
    plain = matches(spellings, _PLAIN)
    values, unclear = np.full(len(spellings), np.nan), np.zeros(len(spellings), bool)
    values[plain] = spellings.filter(plain).cast(pa.float64())
    others = ~plain & matches(spellings, r"\pN")
    if not others.any():
        return values, unclear
    spelt = others | (plain & ~matches(spellings, r"[eE]|\.$"))
    cells = pc.replace_substring(pc.utf8_normalize(spellings.filter(spelt), "NFKC"), "\N{MINUS SIGN}", "-")
    digits = pc.replace_substring_regex(cells, _AMOUNT, r"\1\2")
    with_point, with_comma = _read(digits, _WITH_POINT, "."), _read(digits, _WITH_COMMA, ",")
    only_point, only_comma = np.isnan(with_comma) & ~np.isnan(with_point), np.isnan(with_point) & ~np.isnan(with_comma)
    either = ~np.isnan(with_point + with_comma) & (with_point != with_comma)
    read = np.fmax(with_point, with_comma)
    if only_point.any() != only_comma.any():
        read[either] = (with_point if only_point.any() else with_comma)[either]
    else:
        # Money has two decimals at most, and beside whole hundreds `1,299` is no fraction.
        money = matches(cells, _CURRENCY) & ~matches(cells, r"BHD|JOD|KWD|OMR|TND|[$£]\d+\.")
        grouped = (money | matches(digits, r"^\d{3}$").any()) & (not only_point.any())
        larger = np.where(np.abs(with_point) > np.abs(with_comma), with_point, with_comma)
        read[either] = np.where(grouped, larger, np.where(matches(digits, ","), np.nan, with_point))[either]
    values[spelt], unclear[spelt] = read, either & np.isnan(read)
    return values, unclear


def _read(digits: pa.Array, pattern: str, decimal_mark: str) -> np.ndarray:
    fits, values = matches(digits, pattern) & matches(digits, r"\d"), np.full(len(digits), np.nan)
    fitting = digits.filter(fits)
    for separator in ",.' ".replace(decimal_mark, ""):
        fitting = pc.replace_substring(fitting, separator, "")
    values[fits] = pc.replace_substring(fitting, decimal_mark, ".").cast(pa.float64())
    return values


def _cast(values: Strings) -> np.ndarray | None:
    """The numbers, if every cell is a plain number or blank."""
    for gaps in (_empty, _blank):
        missing = gaps(values)
        filled = pc.if_else(missing, None, values) if missing.any() else values
        try:
            # A cast that fails is slow, so the first cells are tried alone.
            filled[:_CAST_TRIAL_CELLS].cast(pa.float64())
            return np.asarray(filled.cast(pa.float64()))
        except pa.ArrowInvalid:
            continue
    return None


def _empty(values: Strings) -> np.ndarray:
    return mask_of(pc.equal(pc.binary_length(values), 0))


def _blank(values: Strings) -> np.ndarray:
    return mask_of(pc.is_in(pc.ascii_lower(values), pa.array(NO_VALUE, TEXT)))
