"""What requests and answers hold. The OpenAPI document is made from these classes."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)

from recbole_mm.serving.requests import Request
from recbole_mm.serving.server import limits


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Text = Annotated[str, Field(max_length=limits.ID_LENGTH)]
_ID_SCHEMA = {"anyOf": [{"type": "string", "minLength": 1, "maxLength": limits.ID_LENGTH}, {"type": "integer"}]}
Id = Annotated[Text, Field(min_length=1), BeforeValidator(_integer_as_text), WithJsonSchema(_ID_SCHEMA)]
Top = Annotated[int, Field(ge=1, le=limits.TOP, description="The most items in the list")]


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class ListQuery(_Query):
    user: Text | None = Field(default=None, min_length=1, description="The user's id")
    top: Top = 10


class SimilarQuery(_Query):
    item: Text = Field(description="The item's id")
    top: Top = 10


class SearchQuery(_Query):
    text: Text = ""


class UserQuery(_Query):
    user: Text


class Range(_Body):
    """The numbers from min to max, both included. One of them may be left out."""

    min: float | None = None
    max: float | None = None


Value = Text | int | float | Range
Values = Annotated[list[Value], Field(max_length=limits.WHERE_VALUES)]


def _with_one_message(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """pydantic would name a fault for each type of the union."""
    try:
        return validate(value)
    except ValidationError:
        message = (
            f"give a short text, a finite number, a range with min or max, or up to {limits.WHERE_VALUES} of those"
        )
        raise ValueError(message) from None


Condition = Annotated[Value | Values, WrapValidator(_with_one_message)]


class ListBody(_Body):
    """Whom a list is for, and what it may hold. An integer id stands for its text."""

    user: Id | None = Field(default=None, description="The user's id")
    history: list[Id] = Field(default=[], max_length=limits.HISTORY, description="Items that they have, oldest first")
    top: Top = 10
    exclude: list[Id] = Field(default=[], max_length=limits.ITEMS, description="Items to leave out")
    candidates: list[Id] | None = Field(default=None, max_length=limits.ITEMS, description="The only items to rank")
    where: dict[Text, Condition] = Field(
        default={}, max_length=limits.WHERE_FIELDS, description="By item field, a value, a list of values or a range"
    )
    include_seen: bool = Field(default=False, description="Also rank the items that the user has")

    def as_request(self) -> Request:
        return Request(**self.model_dump(exclude_none=True))


class CardsBody(_Body):
    items: list[Id] = Field(max_length=limits.CARDS)


class ScoredItem(BaseModel):
    item_id: str
    score: float = Field(description="Higher is better. Scores are comparable within one list.")


class SimilarItems(BaseModel):
    items: list[ScoredItem] = Field(description="Best first")


class Recommendations(SimilarItems):
    source: Literal["user", "history", "popular"] = Field(description="What the list was made from")
    unknown_items: list[str] = Field(description="The request's items that the run does not know, and skipped")


class Health(BaseModel):
    """A caller without the token gets only the status ok."""

    status: Literal["ok", "degraded"] = Field(description="It is degraded while there is a problem")
    problem: str | None = Field(default=None, description="Why the newest run is not served in full")
    run: str | None = Field(default=None, description="The name of the served run's folder")
    model: str | None = None
    dataset: str | None = None
    users: int | None = None
    items: int | None = None
    ready: bool | None = Field(
        default=None, description="Whether the worker has warmed up, so that histories do not wait"
    )


class Refusal(BaseModel):
    error: str = Field(description="The cause, in a sentence")
