"""What a user says about their tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dataset_converters.errors import InputError


@dataclass(frozen=True)
class Layout:
    """How your tables are written, where that is not the usual way. A column that you do not name is found by its
    header.

    Attributes:
        user_column: The column of user ids.
        item_column: The column of item ids.
        time_column: The column of times.
        rating_column: The column of ratings.
        split_column: The column that says `train`, `valid` or `test`.
        image_column: The items table's column of photo paths or addresses.
        date_format: A format such as `%d/%m/%Y`.
        encoding: The encoding of the text files.
        video_column: The items table's column of video paths.
        lists: The columns whose cells hold several values, separated by commas or semicolons.
        split: `"random"`, `"time"` or `"leave-one-out"`. The default is the split column's, or else by time if the
            log has times, or else random.
        items_id_column: The items table's column of ids. By default it is the one that matches the log.
        users_id_column: The same for the users table.
        quantity_column: The column of quantities. A row whose quantity is not above 0 is a return.
        event_column: The column that says what kind of event a row is.
        events: The kinds of event that count, or without an event column the order statuses.
        guests: The user ids that stand for guests. By default the usual ones are recognised.
        holdout: The last span of time to test on, such as `"7d"`. The span before it is for validation.
        audio_column: The items table's column of paths of sound files.
    """

    user_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    split_column: str | None = None
    image_column: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8-sig"
    video_column: str | None = None
    lists: Sequence[str] = ()
    split: Literal["random", "time", "leave-one-out"] | None = None
    items_id_column: str | None = None
    users_id_column: str | None = None
    quantity_column: str | None = None
    event_column: str | None = None
    events: Sequence[str] = ()
    guests: Sequence[str] | None = None
    holdout: str | None = None
    audio_column: str | None = None

    def __post_init__(self) -> None:
        if self.split not in (None, "random", "time", "leave-one-out"):
            raise InputError(f"split must be random, time or leave-one-out, not {self.split!r}.")
        if self.holdout and self.split not in (None, "time"):
            raise InputError(f"--holdout makes a split by time. Leave out --split {self.split}.")
