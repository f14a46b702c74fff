"""Which rows of a log do not count: those of guests, returns, cancelled orders and other kinds of event."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables import quantities
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import Table, plain_name

EVENT = ("event", "event_type", "event_name", "action", "behavior", "behavior_type", "transaction_type")
CANCELLED = ("cancelled_at", "canceled_at")
_STATUS = ("financial_status", "order_status", "status")

_BOUGHT = {
    *("purchase", "purchased", "buy", "bought", "order", "ordered", "sale", "sold", "transaction"),
    *("complete", "completed", "processing", "paid", "pending", "pendingpayment", "onhold", "authorized"),
    *("shipped", "delivered", "fulfilled", "partiallypaid", "partiallyrefunded"),
}
_UNDONE = {
    *("cancel", "cancelled", "canceled", "cancellation", "return", "returned", "refund", "refunded", "void", "voided"),
    *("failed", "expired", "trash", "draft", "checkoutdraft", "removefromcart", "removefromwishlist"),
}
_GUESTS = ("guest", "anonymous", "unknown", "undefined", "(not set)")
_PERHAPS_GUESTS = ("0", "-1", *quantities.NO_VALUE)  # each of these may be a true id

Rule = tuple[str, pd.Series]  # a reason, and the rows that it rules out


def _word(cell: str) -> str:
    return plain_name(cell.lower().removeprefix("wc-"))  # WooCommerce stores its statuses so


def status_column(table: Table) -> str | None:
    """A column of this name may also be about something else, such as a customer's account."""
    column = table.find(_STATUS)
    return column if column and set(map(_word, table.cells[column].unique()[:1000])) & (_BOUGHT | _UNDONE) else None


def by_kind(table: Table, roles: Mapping[str, str], layout: Layout) -> Iterator[Rule]:
    """`layout.events` is about the event column, or without one about the status."""
    kinds = [roles[role] for role in ("event", "status") if role in roles]
    if layout.events and not kinds:
        raise InputError(f"{table.path} has no event column for --events. Name it with --event-column.")
    for column in kinds:
        cells = table.cells[column]
        counts = cells.value_counts()
        named = layout.events if column == kinds[0] else None
        for name in named or ():
            if _word(name) not in map(_word, counts.index):
                raise InputError(
                    f"{table.path}: {column} has no event {name!r}. It has: {', '.join(counts.index[:12])}."
                )
        counted = set(map(_word, named)) if named else _counted(table, column, counts, chosen=column == kinds[0])
        for value in counts.index:
            if _word(value) not in counted:
                yield f"rows whose {column} is {value[:40]!r}", cells == value
    if "cancellation" in roles:
        yield "rows of cancelled orders", ~quantities.blank(table.cells[roles["cancellation"]])


def _counted(table: Table, column: str, counts: pd.Series, *, chosen: bool) -> set[str]:
    words = set(map(_word, counts.index)) - _UNDONE
    if chosen and len(words) > 1 and words - _BOUGHT:
        found = ", ".join(f"{value!r} ({count:,})" for value, count in counts.head(12).items())
        raise InputError(
            f"{table.path}: {column} holds {found}. Say which of them count, as in --events "
            f"{next((value for value in counts.index if _word(value) in _BOUGHT), counts.index[0])}."
        )
    return words


def guests(table: Table, roles: Mapping[str, str], users: pd.Series, given: Sequence[str] | None) -> list[str]:
    """The ids that stand for no user."""
    if given is not None:
        return ["", *given]
    counts = users.value_counts().drop("", errors="ignore")
    names = pd.Series(counts.index.astype("string[pyarrow]")).str.lower()
    found = ["", *counts.index[names.isin(_GUESTS).to_numpy(bool)]]
    doubtful = names.isin(_PERHAPS_GUESTS).to_numpy(bool)
    others = counts[~doubtful].drop(found, errors="ignore").head(2)
    of_a_shop = roles.keys() & {"quantity", "status"}
    found += [name for name, count in counts[doubtful].items() if of_a_shop or count > max([*3 * others, 10])]
    if len(others) == 2 and len(counts) > 20 and others.iloc[0] > max(len(users) / 5, 10 * others.iloc[1]):
        raise InputError(
            f"{table.path}: {roles['user']} {others.index[0]!r} has {others.iloc[0]:,} of the {len(users):,} rows. "
            f"If it stands for all guests, give --guests {others.index[0]}; if it is one user, --guests none."
        )
    return found
