"""Validation of a DataModule's options, from the annotations of its constructor."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from deepergcn.errors import UserError

MAX_TABLE_BYTES = 2 * 10**9
MAX_INTEGER = 2**31

PositiveInt = Annotated[int, Field(ge=1, le=MAX_INTEGER)]
NonNegativeInt = Annotated[int, Field(ge=0, le=MAX_INTEGER)]


def validate_options[**P](constructor: Callable[P, None]) -> Callable[P, None]:
    """Decorator: validate each argument whose annotation is `bool`, a `Literal` or an `Annotated`."""

    @wraps(constructor)
    def validate_and_construct(*args: P.args, **kwargs: P.kwargs) -> None:
        hints = get_type_hints(constructor, include_extras=True)
        for name, value in inspect.signature(constructor).bind(*args, **kwargs).arguments.items():
            hint = hints.get(name)
            if hint in (bool, bool | None) or get_origin(hint) in (Annotated, Literal):
                validate_option(name, value, hint)
        constructor(*args, **kwargs)

    return validate_and_construct


def validate_option(name: str, value: Any, annotation: Any) -> None:
    adapter = _get_adapter(annotation)
    try:
        adapter.validate_python(value, strict=True)
    except ValidationError:
        expected = _describe_schema(adapter.json_schema())
        raise UserError(f"data.{name} must be {expected}, not {value!r}.") from None


_get_adapter = cache(TypeAdapter)


def _describe_schema(schema: dict[str, Any]) -> str:
    match schema:
        case {"anyOf": alternatives}:
            return " or ".join(map(_describe_schema, alternatives))
        case {"enum": choices}:
            return f"one of {', '.join(map(str, choices))}"
        case {"type": "integer", "minimum": low, "maximum": high}:
            return (
                f"an integer from {low} to {high}" if high < MAX_INTEGER else f"an integer of at least {low}"
            )
        case {"type": "boolean" | "null" as kind}:
            return "true or false" if kind == "boolean" else kind
    return ", ".join(f"{key}={value}" for key, value in schema.items())


def parse_names(value: Any) -> list[str]:
    """Column names from None, a scalar or a list."""
    if value is None:
        return []
    return [str(value)] if isinstance(value, str | int | float) else [str(name) for name in value]


def parse_optional_names(value: Any) -> list[str] | None:
    """As `parse_names`, for an option whose empty list differs from its default."""
    return None if value is None else parse_names(value)


def require_file(value: str | Path | None, name: str = "path") -> Path:
    if value is None:
        raise UserError(f"data.{name} is required; set data.{name}=FILE.")
    path = Path(str(value)).expanduser()
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    return path


def require_table_file(value: str | Path | None) -> Path:
    """As `require_file`; an oversized table is refused before it is hashed or read."""
    path = require_file(value)
    check_table_size(path, path.stat().st_size)
    return path


def check_table_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_TABLE_BYTES:
        raise UserError(f"{path.name} is over the limit of {MAX_TABLE_BYTES / 1e9:g} GB for a table.")
