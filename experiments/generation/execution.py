"""Carries out an arm's planned work, and stores each batch as it ends."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console

from decoding.engine.decoder import Decoder
from experiments import interruption
from experiments.generation.rows import Row, RowMaker
from experiments.planning.batches import cost
from experiments.planning.planner import Work
from experiments.progress import token_progress
from experiments.settings.config import Config
from experiments.storage.writer import RunFolder


def carry_out(config: Config, work: Work, load: Callable[[], Decoder], folder: RunFolder, console: Console) -> None:
    arm = work.arm
    if work.stored:
        console.print(f"{arm}: {len(work.stored):,} rows are stored, {work.rows:,} to generate")
    if not (work.humans or work.blocks):
        return
    maker = RowMaker(arm.lineup, load(), arm.variant.name)

    def store(rows: Iterable[Row]) -> None:
        with interruption.writing():
            new = [row for row in rows if (row["strategy"], row["prompt_id"], row["sample"]) not in work.stored]
            folder.add(work.plan, new)

    if work.humans:
        with token_progress(console, "Scoring human text", sum(map(len, work.humans))) as advance:
            for prompts in work.humans:
                store(rows := maker.humans(prompts))
                advance(sum(len(row["tokens"]) for row in rows), len(rows))
    if work.blocks:
        rows_worth = sum(len(block.prompts) * cost(batch) for block in work.blocks for batch in block.batches)
        progress = token_progress(console, "Generating", rows_worth * config.max_new_tokens)
        # A batch is detokenized and written while the next one is decoded. An interruption waits for that write.
        with progress as advance, ThreadPoolExecutor(1) as writer:
            writing = writer.submit(lambda: None)
            for batch in maker.batches(work.blocks, advance, console.print):
                writing.result()
                writing = writer.submit(store, batch)
            writing.result()
