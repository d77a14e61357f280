"""What a metric is given."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

from analysis.answers.grader import prompts_of
from analysis.answers.grading import Grading
from analysis.answers.programs import STARTER
from analysis.answers.readers import as_texts
from analysis.answers.spans import reply_in
from analysis.metrics.base.store import Store
from analysis.runs.schema import GENERATION_COLUMNS
from analysis.statistics.resampling import subsets
from analysis.text.token_stream import tokens_before

Ids = NDArray[np.int64]
CUT_OFF, NO_VALUE = "cut off by max_new_tokens", "have no value"
RANK = "_rank"
"""A column that orders prompts by what they are, where their numbers follow the order of a file."""
UNORDERED = "_unordered"
"""A column that is true where nothing but the order of a file gave a prompt's samples their numbers."""
UNSURE_ENDING = "_unsure_ending"
"""A column that is true where another engine has one word for both kinds of ending."""
RECORD = "_record"
"""A column with the fields of each row's record in its dataset. Built-in metrics never read those."""
QUESTION = "_question"
"""A column with what was asked, where the prompt also holds a chat's markers or examples."""
_OURS = {*GENERATION_COLUMNS.names, "prompt", "answer"} - {"cost", "matched", "reward_calls"}
P = ParamSpec("P")
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Texts:
    """The stored generations of one cell, a row each."""

    rows: pd.DataFrame
    reference: "Texts | None" = None
    """The human texts of the same model and variant."""
    grading: Grading = dataclasses.field(default_factory=Grading)
    bleu_tokenizer: str = "13a"
    tokenizer: Tokenizer | None = None
    """That of the rows' model."""
    store: Store = dataclasses.field(default_factory=Store)
    has_references: bool = False
    """Whether any cell of the study has some. The human row has none of its own."""
    memo: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def tokens(self) -> list[Ids]:
        """Each continuation's ids, less a final end-of-sequence id."""
        reasons = self.rows.get("finish_reason", [None] * len(self))
        return [without_eos(ids, reason) for ids, reason in zip(self.rows["tokens"], reasons, strict=True)]

    @functools.cached_property
    def lengths(self) -> Ids:
        return np.array([len(ids) for ids in self.tokens])

    @functools.cached_property
    def prompt(self) -> Ids:
        """Each text's prompt, numbered from 0 in the order of their `RANK`, or else of their ids."""
        return np.unique(self.rows[RANK if RANK in self.rows else "prompt_id"], return_inverse=True)[1]

    @functools.cached_property
    def turn(self) -> Ids:
        """Each text's sample index. Samples without an order get a random one, which follows from their content."""
        if UNORDERED not in self.rows or not self.rows[UNORDERED].any():
            return self.rows["sample"].to_numpy()
        column = next((name for name in ("text", "tokens", "features") if name in self.rows), "sample")
        contents = [str(np.asarray(content).tolist()) for content in self.rows[column]]
        keys = pd.DataFrame({"prompt": self.prompt, "content": contents})
        lots = pd.util.hash_pandas_object(keys.assign(copy=keys.groupby(list(keys)).cumcount()), index=False)
        return np.asarray(lots.groupby(self.prompt).rank(method="first"), np.int64) - 1

    @functools.cached_property
    def weights(self) -> NDArray[np.float64]:
        """Under these, every prompt counts alike. They are 1 if all have as many samples."""
        samples = np.bincount(self.prompt)
        return samples.mean() / samples[self.prompt]

    @functools.cached_property
    def prompts(self) -> int:
        return int(self.prompt.max()) + 1

    @functools.cached_property
    def by_prompt(self) -> list[Ids]:
        """The positions of each prompt's texts."""
        return np.split(np.argsort(self.prompt, kind="stable"), np.cumsum(np.bincount(self.prompt))[:-1])

    @functools.cached_property
    def by_sample(self) -> list[Ids]:
        """The positions of the texts with each sample index, for the indices that the most prompts have."""
        samples, counts = np.unique(self.turn, return_counts=True)
        return [np.flatnonzero(self.turn == sample) for sample in samples[counts == counts.max()]]

    @functools.cached_property
    def members(self) -> NDArray[np.float32]:
        """1 where a text is in a subset of the prompts, as [texts, 1 + SUBSETS]. The first holds every text."""
        return subsets(self.prompts)[self.prompt].astype(np.float32)

    @functools.cached_property
    def replies(self) -> list[str]:
        """Each text less its thought."""
        return [reply_in(*pair).text for pair in zip(self.rows["text"], prompts_of(self.rows), strict=True)]

    @functools.cached_property
    def references(self) -> list[tuple[str, ...]]:
        return [as_texts(reference) or (str(reference),) for reference in self.rows["reference"]]

    @property
    def label(self) -> str:
        return str(self.rows["strategy"].iloc[0])

    def tokens_before(self, row: int, places: Sequence[int]) -> list[int]:
        """For places among a text's characters, how many of its tokens end there or earlier."""
        ids = self.tokens[row].tolist()
        if self.tokenizer is None:
            return [round(place * len(ids) / len(self.rows["text"].iloc[row])) for place in places]
        prompt = self.rows["prompt_tokens"].iloc[row] if "prompt_tokens" in self.rows else ()
        return tokens_before(places, self.tokenizer, list(map(int, prompt)), ids)

    def note_on_places(self) -> str:
        return "" if self.tokenizer else "no tokenizer was given, so a text's tokens are taken to be of equal length"

    @property
    def for_users(self) -> pd.DataFrame:
        """The rows with the dataset's fields as columns, but for those that have the name of one of ours."""
        rows = self.rows.drop(columns=[RECORD, RANK, UNORDERED, UNSURE_ENDING, STARTER, QUESTION], errors="ignore")
        if RECORD not in self.rows:
            return rows
        fields = pd.DataFrame(list(self.rows[RECORD]), self.rows.index, dtype=object).infer_objects()
        fields = fields[[name for name in fields if str(name).partition(":")[0] not in _OURS]]
        return rows.drop(columns=list(fields), errors="ignore").join(fields)

    def needed(self, columns: Iterable[str]) -> list[str]:
        """A user's grader can do without right answers."""
        return [column for column in columns if column != "answer" or not self.grading.custom]

    def note(self, count: int, what: str) -> str:
        """Say of how many texts `what` holds, or nothing if it holds of none."""
        return f"{count} of {len(self)} texts {what}" if count else ""

    def note_empty(self, policy: str) -> str:
        """Count the empty texts and say what a metric did with them."""
        return self.note((self.lengths == 0).sum(), f"empty, {policy}")

    @property
    def cut_off(self) -> int | None:
        """How many texts reached the cap, if it is known how they ended."""
        reasons = self.rows.get("finish_reason")
        return None if reasons is None or reasons.isna().all() else int((reasons == "length").sum())

    def note_cut_off(self) -> str:
        return self.note(self.cut_off or 0, CUT_OFF)

    def note_surplus(self) -> str:
        """Count the texts that `by_sample` leaves out."""
        surplus = len(self) - sum(map(len, self.by_sample))
        return f"{surplus} samples left out, which only some prompts have" if surplus else ""

    def __len__(self) -> int:
        return len(self.rows)


def without_eos(ids: Sequence[int], finish_reason: object) -> Ids:
    """A row's ids less a final end-of-sequence id. Text that was not generated here has a null `finish_reason`."""
    ended = isinstance(finish_reason, str) and finish_reason == "eos"
    return np.asarray(ids[:-1] if ended else ids, np.int64)


def once_per_cell(function: Callable[Concatenate[Texts, P], T]) -> Callable[Concatenate[Texts, P], T]:
    """Keep a result that several metrics need, for as long as the cell is measured."""

    def remembered(texts: Texts, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (key := (function, *args, *kwargs.items())) not in texts.memo:
            texts.memo[key] = function(texts, *args, **kwargs)
        return texts.memo[key]

    return remembered


def usual_maximum(lengths: ArrayLike) -> int:
    """How long texts get: the length that 95% of them keep to. Encoding a text anew can take it past its cap."""
    return int(np.quantile(np.asarray(lengths), 0.95, method="higher"))
