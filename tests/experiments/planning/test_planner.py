import itertools

from hypothesis import given
from hypothesis import strategies as st

from decoding import parse
from experiments.planning.batches import plan_blocks, row_keys
from experiments.prompts.prompt import Prompt

CELLS = parse(["top_k([1, 2])", "greedy", "top_k(3)"])


@given(st.lists(st.integers(1, 300), min_size=1, max_size=12), st.integers(1, 3), st.integers(1, 30), st.data())
def test_every_missing_row_is_planned_once_and_each_prompt_prefilled_once(lengths, samples, batch_size, data):
    prompts = [Prompt(3 * i, [0] * length, None) for i, length in enumerate(lengths)]
    rows = list(itertools.product([cell.label for cell in CELLS], [p.prompt_id for p in prompts], range(samples)))
    stored = data.draw(st.sets(st.sampled_from(rows)))
    blocks = plan_blocks(prompts, CELLS, samples, batch_size, stored)
    planned = [key for block in blocks for batch in block.batches for key in row_keys(block.prompts, batch)]
    assert sorted(planned) == sorted(set(rows) - stored)
    prefilled = [prompt.prompt_id for block in blocks for prompt in block.prompts]
    assert len(prefilled) == len(set(prefilled))
    for block in blocks:
        assert all(block.shape[0] * len(batch) <= batch_size for batch in block.batches)
        assert len(block.prompts) <= block.shape[0] and all(len(p.tokens) <= block.shape[1] for p in block.prompts)


def test_a_last_partial_batch_keeps_the_shape_of_the_others():
    blocks = plan_blocks([Prompt(i, [0] * 40, None) for i in range(7)], parse("greedy"), 1, 4, set())
    assert [(len(block.prompts), block.shape) for block in blocks] == [(4, (4, 40)), (3, (4, 40))]


def test_on_cpu_a_large_block_is_planned_as_two_halves_of_one_shape(pose_as):
    pose_as("cpu")
    prompts = [Prompt(i, [0] * 40, None) for i in range(7)]
    (small,), (large,) = (plan_blocks(prompts, parse("greedy"), samples, 320, set()) for samples in (4, 5))
    assert [part.shape for part in small.parts] == [(7, 40)]
    assert [(len(part.prompts), part.shape) for part in large.parts] == [(4, (4, 40)), (3, (4, 40))]
