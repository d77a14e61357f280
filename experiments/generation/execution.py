"""Carries out an arm's planned work, and shows its progress."""

from collections.abc import Generator, Iterable

from rich.console import Console

from experiments.generation.rows import Row, RowGenerator
from experiments.planning.batches import cost
from experiments.planning.planner import Work
from experiments.progress import token_progress


def generate(work: Work, console: Console) -> Generator[Iterable[Row], None, None]:
    """Yield the rows of each batch as it ends. No weights are loaded if there is nothing to do."""
    if work.stored:
        console.print(f"{work.arm}: {len(work.stored):,} rows are stored, {work.rows:,} to generate")
    if not work.batches:
        return
    generator = RowGenerator(work.arm)
    if work.humans:
        with token_progress(console, "Scoring human text", sum(map(len, work.humans))) as advance:
            for prompts in work.humans:
                rows = generator.humans(prompts)
                advance(sum(len(row["tokens"]) for row in rows), len(rows))
                yield rows
    if work.blocks:
        rows_worth = sum(len(block.prompts) * cost(batch) for block in work.blocks for batch in block.batches)
        with token_progress(console, "Generating", rows_worth * work.arm.models.settings.max_new_tokens) as advance:
            yield from generator.batches(work.blocks, advance, console.print)
