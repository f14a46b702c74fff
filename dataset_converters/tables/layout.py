"""What a user says about their tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Layout:
    """How the tables are written, where that is not the usual way."""

    user_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    split_column: str | None = None
    image_column: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8-sig"
    video_column: str | None = None
    lists: Sequence[str] = ()  # columns whose cells hold several values, parted by commas or semicolons
    split: Literal["random", "time"] | None = None  # by default the split column's, or else random
