"""The keys that say how each method's setting is chosen, on prompts that are not reported."""

from typing import Annotated

from pydantic import Field, field_validator

import decoding
from analysis.keys import HUMAN
from decoding.notation import Known
from experiments.digest import digest
from experiments.settings.section import Names, Section


class Tune(Section):
    dev: int = Field(ge=1)
    by: str | None = Field(None, min_length=1)
    budget: int | None = Field(None, ge=1)
    methods: dict[str, Annotated[Names, Field(min_length=1)]] = Field(min_length=1)

    def settings(self, rules: Known, seed: int) -> dict[str, list[decoding.Strategy]]:
        """Those that each method may try, in its own order. A higher budget keeps the ones of a lower."""
        found = {}
        for method, expressions in self.methods.items():
            cells = list(decoding.parse(expressions, rules))
            lots = sorted((digest([seed, method, place]), place) for place in range(len(cells)))
            found[method] = [cells[place] for place in sorted(place for _, place in lots[: self.budget])]
        return found

    @field_validator("methods")
    @classmethod
    def _have_names(cls, methods: dict[str, list[str]]) -> dict[str, list[str]]:
        if faulty := [name for name in methods if name == HUMAN or not name.strip() or not name.isprintable()]:
            raise ValueError(f"a method cannot be called {faulty[0]!r}")
        return methods
