"""The base of every model's typed options, the usual ranges, and the check of settings against them."""

import inspect
from collections.abc import Mapping
from functools import cache, partial
from pathlib import PurePath
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model

from dataset_converters.errors import InputError
from recbole_mm.blocks.losses import MIN_TEMPERATURE
from recbole_mm.options import Options, checked, parse
from recbole_mm.registry import is_multi_modal

Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
# For a softmax that subtracts no maximum, and would overflow at a lower one.
BoundedTemperature = Annotated[float, Field(ge=MIN_TEMPERATURE)]

Schema = dict[str, Any]
_KINDS = {"boolean": "true or false", "integer": "a whole number", "number": "a number", "string": "text", "null": "~"}
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}


class ModelOptions(BaseModel):
    """A model names its subclass of this in the annotation of `options`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )

    learning_rate_decay: Annotated[float, Field(gt=0, le=1)] = 1.0  # the factor over 50 epochs

    def check(self) -> None:
        """Override to refuse options that do not go together, with `require`."""

    @classmethod
    def read(cls, config: Options) -> Self:
        """Text, as from a command line, is parsed. A wrong value raises a one-line InputError."""
        schemas = _schemas(cls)
        values = {name: _parsed(config[name], schema) for name, schema in schemas.items()}
        try:
            options = cls(**values)
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] == "value_error":  # a validator's own words
                raise InputError(str(fault["ctx"]["error"])) from None
            name = str(fault["loc"][0])
            raise InputError(f"{name} must be {_in_words(schemas[name])}, not {values[name]!r}.") from None
        options.check()
        return options


class FeatureMapOptions(ModelOptions):
    """For a model that maps frozen features in its training steps."""

    wide_map_interval: Size = 1  # on a CPU, the most steps between two updates of the layers next to wide features


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_multiple(options: ModelOptions, name: str, divisor: str) -> None:
    value, step = getattr(options, name), getattr(options, divisor)
    require(value % step == 0, f"{name} {value} must be a multiple of {divisor} {step}.")


def declare_options(model: Any, base: type) -> tuple[type[ModelOptions], dict[str, Any]]:
    """The class of all options of a new subclass of `base`, and the defaults in it that its parents do not have."""
    hint = inspect.get_annotations(model).get("options")
    if isinstance(hint, str):  # as under `from __future__ import annotations`
        hint = getattr(inspect.getmodule(model), hint, None)
    declared = hint if isinstance(hint, type) and issubclass(hint, ModelOptions) else model.options_class
    parents = [parent for parent in model.__mro__[1:] if issubclass(parent, base) and parent is not base]
    inherited = _class_defaults(model.options_class) if parents else {}
    own = {name: value for name, value in _class_defaults(declared).items() if (name, value) not in inherited.items()}
    # A name that only a `defaults` dictionary declares has the type of its default.
    undeclared: dict[str, Any] = {
        name: (Annotated[Any, BeforeValidator(partial(_checked, name, default))], ...)
        for ancestor in [*parents[::-1], model]
        for name, default in vars(ancestor).get("defaults", {}).items()
        if name not in declared.model_fields
    }
    if undeclared:
        declared = create_model(declared.__name__, __base__=declared, __module__=model.__module__, **undeclared)
        declared.__qualname__ = f"{model.__qualname__}.options_class"  # where pickle will look for it
    return declared, own


def given_options(model: Any, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks all of `model`'s options, and returns the `given` ones with their types. Stock models declare none."""
    if not is_multi_modal(model):
        return {}
    declared: type[ModelOptions] = model.options_class
    values = {**defaults, **given}
    for name in declared.model_fields:
        require(name in defaults, f"{model.__name__}'s option {name} has no default. Give it one where it is declared.")
    return declared.read(values).model_dump(include=set(given))


def _class_defaults(declared: type[ModelOptions]) -> dict[str, Any]:
    fields = declared.model_fields.items()
    return {name: field.get_default(call_default_factory=True) for name, field in fields if not field.is_required()}


def _checked(name: str, default: Any, value: Any) -> Any:
    return checked(name, value, default)


@cache
def _schemas(declared: type[ModelOptions]) -> dict[str, Schema]:
    return declared.model_json_schema(by_alias=False)["properties"]


def _parsed(value: Any, schema: Schema) -> Any:
    kinds = {choice.get("type") for choice in schema.get("anyOf", [schema])}
    if kinds == {None}:
        return value
    if "string" in kinds:
        return "" if value is None and "null" not in kinds else str(value) if isinstance(value, PurePath) else value
    if isinstance(value, str):
        value = parse(f"[{value}]" if "array" in kinds and not value.startswith("[") else value)
    if isinstance(value, np.generic):
        value = value.item()
    if "array" in kinds and isinstance(value, int | float):
        return [value]
    # Pydantic would take true for 1.
    return str(value) if isinstance(value, bool) and "boolean" not in kinds else value


def _in_words(schema: Schema) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(_in_words, schema["anyOf"]))
    if "enum" in schema:
        return f"one of {', '.join(map(str, schema['enum']))}"
    if schema.get("type") == "array":
        return f"a list with each entry {_in_words(schema.get('items', {}))}"
    kind = _KINDS.get(schema.get("type", ""), "of its declared type")
    bounds = " and ".join(f"{words} {schema[key]:g}" for key, words in _BOUNDS.items() if key in schema)
    return f"{kind} that is {bounds}" if bounds else kind
