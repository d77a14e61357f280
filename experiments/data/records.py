"""One entry of a source, and its fields as text."""

import decimal
from collections.abc import Mapping
from typing import Any, NamedTuple

from experiments.data.utf8 import LONGEST_TEXT, TOO_LONG
from experiments.errors import ExperimentError


def same_name(column: str, field: str) -> bool:
    return column.strip().casefold() == field.strip().casefold()


class Record(NamedTuple):
    place: str
    """Where a person would find it, for messages."""
    fields: Mapping[str, Any]

    def has(self, field: str) -> bool:
        """Whether `field` is there, and neither null nor empty."""
        return any(self.fields[key] not in (None, "") for key in self._keys(field))

    def text(self, field: str, *, numbers: bool = False) -> str:
        """The text in `field`, or with `numbers` a number too. A column's name may differ in case and spaces."""
        if len(keys := self._keys(field)) != 1:
            columns = ", ".join(repr(key[:40]) for key in list(self.fields)[:20])
            amount = "more than one" if keys else "no"
            raise ExperimentError(f"{self.place} has {amount} column {field!r}. It has {columns}")
        value = self.fields[keys[0]]
        if numbers and type(value) in (int, float):
            return f"{decimal.Decimal(str(value)):f}"  # never 1e-05, whose last number is 5
        if not isinstance(value, str):
            raise ExperimentError(f"{self.place}: {field!r} must be text, not {repr(value)[:60]}")
        if len(value) > LONGEST_TEXT:
            raise ExperimentError(f"{self.place}: {TOO_LONG}")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ExperimentError(f"{self.place}: {field!r} holds half of a surrogate pair") from None
        return value

    @property
    def given_answer(self) -> Any:
        """The column `answer` for a user's metric, unchecked. A number is text, as it is for the built-in ones."""
        if not self.has("answer"):
            return None
        value = self.fields[self._keys("answer")[0]]
        return self.text("answer", numbers=True) if type(value) in (str, int, float) else value

    def _keys(self, field: str) -> list[str]:
        return [field] if field in self.fields else [key for key in self.fields if same_name(key, field)]
