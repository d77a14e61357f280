import itertools
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from decoding import parse
from experiments.planning.planner import Work
from experiments.planning.shards import Shard
from experiments.prompts.prompt import Prompt

CELLS = parse(["top_k([1, 2])", "greedy", "top_k(3)"])


def planned(prompts, samples, stored, shard):
    models = SimpleNamespace(cells=CELLS, settings=SimpleNamespace(samples=samples))
    arm = SimpleNamespace(models=models, prompts=[Prompt(3 * n, [0], None) for n in range(prompts)], has_humans=False)
    requests = Work.of(arm, stored, shard).requests
    assert len({request.prompt_id for request in requests}) == len(requests)
    return [(cell.label, request.prompt_id, sample) for request in requests for cell, sample in request.copies]


@given(st.integers(1, 12), st.integers(1, 40), st.integers(1, 4), st.data())
def test_each_missing_row_goes_to_one_shard_however_far_the_others_are(prompts, samples, total, data):
    rows = list(itertools.product([cell.label for cell in CELLS], range(0, 3 * prompts, 3), range(samples)))
    stored, shards = data.draw(st.sets(st.sampled_from(rows))), [Shard(number, total) for number in range(total)]
    assert sorted(row for shard in shards for row in planned(prompts, samples, (), shard)) == sorted(rows)
    for shard in shards:
        assert set(planned(prompts, samples, stored, shard)) == set(planned(prompts, samples, (), shard)) - stored


def test_the_samples_of_a_single_prompt_are_shared_out():
    assert [len(planned(1, 64, (), Shard(number, 4))) for number in range(4)] == [64] * 4
