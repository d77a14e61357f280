"""A model, the strategies to run on it, and the second models that they name, checked against each other."""

from collections.abc import Callable

import jax

from decoding import Grid, Vocabulary
from decoding.batching.sharding import Spread
from decoding.engine.decoder import Decoder
from decoding.search.method import method_of
from decoding.strategies import chain
from experiments.errors import ExperimentError
from experiments.models.compilation_cache import keep_compilations
from experiments.models.stops import Stops
from experiments.settings.generation import CallSettings
from lm import Checkpoint
from lm.devices.placement import Placement
from lm.footprint import ModelFootprint
from lm.model.parameters import outline, resolve_dtype
from lm.model.transformer import Transformer


class Lineup:
    """Making one loads no weights."""

    def __init__(
        self, checkpoint: Checkpoint, cells: Grid, settings: CallSettings, dtype: str, weight_shards: int | str
    ) -> None:
        keep_compilations()
        self.checkpoint, self.cells, self._settings = checkpoint, cells, settings
        self.stops = Stops(settings.stop, checkpoint.tokenizer)
        self.vocabulary = Vocabulary(checkpoint.architecture.vocab_size, checkpoint.tokenizer)
        names = dict.fromkeys(method_of(cell).helper for cell in cells)
        self.helpers = {name: Checkpoint(name) for name in names if name is not None}
        for name, helper in self.helpers.items():
            if not helper.tokenizer.same_tokens(checkpoint.tokenizer):
                raise ExperimentError(f"{name} cannot assist {checkpoint.name}: their tokenizers differ")
        self.dtype = dtype
        models = (checkpoint, *self.helpers.values())
        self.placement = Placement.fitting(sum(own.weight_bytes(dtype) for own in models), weight_shards)
        self.footprints = {
            own.name: ModelFootprint(own.architecture, resolve_dtype(dtype), self.placement) for own in models
        }
        self.weights_on_a_device = sum(self.footprints[own.name].weights for own in models)
        for rules in {jax.tree.structure(cell.rules): cell.rules for cell in cells}.values():
            chain.rehearse(rules, self.vocabulary, checkpoint.eos_ids)

    def check_fit(self, prompt: list[int], human: list[int] | None, place: str) -> None:
        """Refuse a prompt that one of the models cannot continue."""
        length, new = len(prompt), self._settings.max_new_tokens
        if not length:
            raise ExperimentError(f"an empty prompt needs a start token, and {self.checkpoint.name} names none")
        for model in (self.checkpoint, *self.helpers.values()):
            if length + new > (context := model.architecture.context_length):
                raise ExperimentError(
                    f"{place}: a prompt of {length:,} tokens and {new:,} new ones need {length + new:,} positions, "
                    f"but the context of {model.name} is {context:,}. Lower max_new_tokens, or shorten the prompt"
                )
        if (highest := max(prompt + (human or []))) >= self.vocabulary.size:
            raise ExperimentError(
                f"{place}: the tokenizer of {self.checkpoint.name} gives id {highest}, "
                f"but its model has only {self.vocabulary.size} tokens"
            )

    def load(self, checkpoint: Checkpoint) -> Transformer:
        return checkpoint.load(self.dtype, self.placement)

    def outline(self) -> Decoder:
        """A decoder whose models have the shapes of their weights, and no memory behind them."""
        return self.decoder(lambda own: outline(own.architecture, resolve_dtype(self.dtype), self.placement))

    def decoder(self, load: Callable[[Checkpoint], Transformer] | None = None) -> Decoder:
        """`load` stands in for the method of that name, where models are kept between calls."""
        load = load or self.load
        return Decoder(
            model=load(self.checkpoint),
            vocabulary=self.vocabulary,
            helpers={name: load(helper) for name, helper in self.helpers.items()},
            max_new_tokens=self._settings.max_new_tokens,
            seed=self._settings.seed,
            eos_ids=self.checkpoint.eos_ids,
            stop=self.stops or None,
            spread=Spread(self.placement.rows),
        )
