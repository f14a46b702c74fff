"""What a user says about their tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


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
        split: `"random"` or `"time"`. The default is the split column's, or else random.
        items_id_column: The items table's column of ids. By default it is the one that matches the log.
        users_id_column: The same for the users table.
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
    split: Literal["random", "time"] | None = None
    items_id_column: str | None = None
    users_id_column: str | None = None
