"""The schema of an experiment's config."""

import functools
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

import decoding
from analysis.answers.grading import BUILT_IN
from analysis.metrics.base.metric import Metric
from analysis.metrics.catalogue import find_metric, find_utility
from decoding.batching.consulted import other_contexts
from decoding.catalogue import BUILTIN
from decoding.search.interface import searches_among
from decoding.search.selection import metrics_as_utilities
from decoding.strategies.strategy import MAX_CELLS
from experiments.settings.config_files import validate
from experiments.settings.generation import GenerationSettings
from experiments.settings.metrics import DEFAULT_METRICS, MetricSettings, as_list, metrics_for_keys
from experiments.settings.published import Published
from experiments.settings.section import Names
from experiments.settings.server import WITH_LOGPROBS, Server, names_and_servers
from experiments.settings.source import Data, FewShot, TruthFields
from experiments.settings.tune import Tune
from experiments.settings.variants import CHOICES, Choices, Template, Variant, expand

_MOST_ROWS_A_PROMPT = 1_000_000


def _texts(value: Any) -> Any:
    entries = value if isinstance(value, list) else [value]
    if isinstance(value, dict):
        entries = [*value, *value.values()]
    if value is not None and not all(isinstance(entry, str) for entry in entries):
        raise ValueError("must be a text, a list of texts, or texts by name. Put quotes around each text")
    return value


class Config(MetricSettings, GenerationSettings):
    """An experiment. `docs/config.md` describes each key."""

    model: Annotated[list[str | Server], BeforeValidator(names_and_servers)]
    revision: str | None = Field(None, min_length=1)
    data: Data
    template: Annotated[Choices, BeforeValidator(_texts)] = None
    prefill: Annotated[Choices, BeforeValidator(_texts)] = None
    few_shot: FewShot | None = None
    strategies: Names = Field(default_factory=list)
    tune: Tune | None = None
    published: Published | None = None

    @property
    def cells(self) -> decoding.Grid:
        """The distinct strategies, with every grid expanded. With `tune`, they are those that may be tried."""
        if self.tune:
            return decoding.Grid(cell for cells in self.settings_to_try.values() for cell in cells)
        return decoding.parse(self.strategies, self.loaded_plugins.rules)

    @functools.cached_property
    def settings_to_try(self) -> dict[str, list[decoding.Strategy]]:
        return self.tune.settings(self.loaded_plugins.rules, self.seed) if self.tune else {}

    @property
    def tuned_by(self) -> tuple[str, Metric]:
        """The label of the metric that chooses, and that metric. By default it is the one that findings lead with."""
        if self.tune and self.tune.by:
            return find_metric(self.tune.by, self.loaded_plugins.metrics)
        metrics = self.chosen_metrics.items()
        return min(metrics, key=lambda pair: pair[1].ideal is None or pair[1].direction <= 0)

    def changed(self, **changes: Any) -> "Config":
        return validate(Config, self.model_dump() | changes)

    @functools.cached_property
    def utilities(self) -> dict[str, Metric]:
        """The metrics that `mbr` selects by."""
        return {name: find_utility(name, self.loaded_plugins.metrics) for name in metrics_as_utilities(self.cells)}

    @property
    def has_custom_metric(self) -> bool:
        return super().has_custom_metric or any(metric.plugin for metric in self.utilities.values())

    @property
    def may_read_answers(self) -> bool:
        """Whether a search may ask the grader. A user's does not say."""
        searches = searches_among(self.cells)
        return any("answer" in search.needs or search.name in self.loaded_plugins.rules for search in searches)

    @property
    def names_answers(self) -> bool:
        return bool(self.truth_fields.answer) or self.runs_tests

    @property
    def unused_keys(self) -> list[str]:
        used = ("grader", "answer_pattern") if self.may_read_answers else ()
        return [key for key in super().unused_keys if key not in used]

    @property
    def variants(self) -> list[Variant]:
        """Every pairing of a template and a prefill."""
        return expand(self.template, self.prefill)

    @property
    def generation(self) -> GenerationSettings:
        return GenerationSettings(**self.model_dump(include=set(GenerationSettings.model_fields)))

    @property
    def source(self) -> Data:
        """What to read. A table's header is recognised by its `field`, so that is a column which the prompts need."""
        template = self.variants[0].template
        if template and not self.data.prompt_tokens:
            slots = [field for field in template.fields if field != CHOICES or not self.data.choices]
            return self.data.model_copy(update={"field": next(iter(slots), self.data.field)})
        return self.data

    @property
    def truth_fields(self) -> TruthFields:
        """A column that a metric needs goes by its usual name, unless `data` gives another."""
        data, lists_choices = self.data, self.reads("choices") or self.grader == "choice"
        return TruthFields(
            answer=data.answer or ("answer" if self.needs_answers else None),
            choices=data.choices or ("choices" if self.reads("choices") else None),
            reference=data.reference or ("reference" if self.reads("reference") and not data.reference_files else None),
            choices_if_any=lists_choices or any(v.template and CHOICES in v.template.fields for v in self.variants),
            reference_if_any=self.may_read("reference") and not data.reference_files,
            tests=self.tests or "" if self.runs_tests else None,
        )

    @model_validator(mode="before")
    @classmethod
    def _is_one_task(cls, values: Any) -> Any:
        if isinstance(values, dict) and "tasks" in values:
            raise ValueError("a task cannot hold tasks. In Python, a config with tasks is an experiments.Suite")
        return values

    @model_validator(mode="before")
    @classmethod
    def _default_metrics_suit_the_data(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(data := values.get("data"), dict)):
            return values
        if usual := metrics_for_keys(values.get("judge"), values.get("grader")):
            return {"metrics": usual, **values}
        if data.get("reference") or data.get("reference_files"):
            return {"metrics": ["bleu", "chrf"], **values}
        if data.get("choices") and not values.get("grader"):
            return {"metrics": ["choice_accuracy", "choice_accuracy_norm"], **values}
        is_custom = values.get("grader") not in (None, *BUILT_IN)
        kinds = [model.get("kind") for model in as_list(values.get("model")) if isinstance(model, dict)]
        has_likelihood = values.get("scorer") or all(kind in WITH_LOGPROBS for kind in kinds)
        metrics = [name for name in DEFAULT_METRICS if has_likelihood or name != "perplexity"]
        return {"metrics": [*metrics, "accuracy"] if data.get("answer") or is_custom else metrics, **values}

    @model_validator(mode="before")
    @classmethod
    def _grids_are_written_out(cls, values: Any) -> Any:
        """A grid that was built in Python becomes its labels, and its own rules and searches become plug-ins."""
        given = as_list(values.get("strategies")) if isinstance(values, dict) else []
        if not any(isinstance(entry, decoding.Grid | decoding.Strategy) for entry in given):
            return values
        strategies, rules = [], []
        for entry in given:
            if not isinstance(entry, decoding.Grid | decoding.Strategy):
                strategies.append(entry)
                continue
            for cell in decoding.parse(entry):
                strategies.append(cell.label)
                rules += [type(piece) for piece in cell.pieces if BUILTIN.get(piece.name) is not type(piece)]
        return values | {"strategies": strategies, "plugins": [*as_list(values.get("plugins", [])), *rules]}

    @model_validator(mode="after")
    def _has_strategies_or_tunes_them(self) -> Self:
        if not self.tune:
            if not self.strategies:
                raise ValueError("the config lacks strategies")
            return self
        if self.strategies:
            raise ValueError("tune takes the place of strategies. Give a fixed strategy as one of tune.methods")
        if self.data.limit is not None and self.data.limit <= self.tune.dev:
            raise ValueError(
                f"tune.dev takes {self.tune.dev:,} of the {self.data.limit:,} prompts of data.limit, "
                "and leaves none to report"
            )
        name, metric = self.tuned_by
        if not metric.direction and self.data.prompt_tokens is None:
            raise ValueError(f"tune.by: neither more nor less {name} is better, and there is no human text to aim for")
        return self

    @model_validator(mode="after")
    def _grid_is_within_limits(self) -> Self:
        if self.revision and isinstance(self.model[0], Server):
            raise ValueError("a server has chosen its model's revision. Pin its tokenizer as owner/name@revision")
        if self.revision and len(self.model) > 1:
            raise ValueError("revision pins one model. In a list, write each as owner/name@revision")
        cells = len(self.cells) * len(self.variants) * len(self.model)
        if cells > MAX_CELLS:
            raise ValueError(f"models, variants and strategies give {cells:,} cells, and the limit is {MAX_CELLS:,}")
        if (rows := cells * self.samples) > _MOST_ROWS_A_PROMPT:
            raise ValueError(f"cells times samples is {rows:,}, and the limit is {_MOST_ROWS_A_PROMPT:,}")
        return self

    @model_validator(mode="after")
    def _cut_suits_the_variants(self) -> Self:
        wrapped = self.few_shot or any(variant.template or variant.prefill for variant in self.variants)
        if self.data.prompt_tokens == 0 and (self.chat or wrapped):
            raise ValueError("data.prompt_tokens: 0 leaves no text for chat, a template, a prefill or few_shot")
        templates = [variant.template for variant in self.variants if variant.template]
        if self.data.prompt_tokens and any(self.data.field not in template.fields for template in templates):
            raise ValueError(f"data.prompt_tokens cuts the field {self.data.field!r}, which a template lacks")
        for text in other_contexts(self.cells):
            if self.data.field in Template(text, needs_a_slot=False).fields and self.data.prompt_tokens is not None:
                raise ValueError(
                    f"the context {text!r} would hold all of {self.data.field!r}, which is cut to a prompt"
                )
        return self

    @model_validator(mode="after")
    def _metrics_have_what_they_need(self) -> Self:
        for name, metric in self.chosen_metrics.items():
            if metric.samples > self.samples:
                raise ValueError(f"{name} needs samples: {metric.samples} or more, not {self.samples}")
        _ = self.utilities  # raises if one is unknown
        for name, column in (("mauve", "features"), ("human_kept", "human_is_kept")):
            if self.reads(column) and self.data.prompt_tokens is None:
                raise ValueError(f"{name} needs human continuations, so set data.prompt_tokens")
        if not self.needs_text and all(cell.search for cell in self.cells):
            raise ValueError(f"{self.metrics[0]} forces tokens through rules, and every strategy is a search method")
        if self.published:
            self.published.describe(self.model_dump(), self.loaded_plugins, [])  # raises if a key is faulty
        return self

    @field_validator("template")
    @classmethod
    def _has_fields(cls, template: Choices) -> Choices:
        expand(template, None)
        return template
