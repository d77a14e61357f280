import tempfile

import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st

from analysis.runs.folder import RunFolder
from experiments.storage.writer import RunWriter


@settings(max_examples=30)
@given(st.text(st.sampled_from("aN A'=\",\n\r\t\x1b\u2028"), min_size=1, max_size=4))
@example("NA")
def test_the_rows_are_those_of_the_present_config_in_its_order_whatever_a_label_holds(label):
    arm = {"model": "m", "variant": label}
    cells = pd.DataFrame({**arm, "strategy": strategy, "family": "f"} for strategy in ("zzzzz", label))
    prompts = [{**arm, "prompt_id": n, "prompt": f"prompt {n}", "answer": str(n * n)} for n in (7, 3)]
    stored = [
        {**arm, "strategy": strategy, "prompt_id": prompt_id, "sample": sample}
        for strategy in (label, "dropped", "zzzzz")
        for prompt_id in (9, 7, 3)
        for sample in (2, 1, 0)
    ]
    with tempfile.TemporaryDirectory() as place:
        writer = RunWriter(place)
        writer.begin({"kind": "run", "measuring": {"samples": 2}}, "", cells, prompts)
        writer.put("all", stored)
        found = RunFolder(place).rows([])[["strategy", "prompt", "answer", "sample"]]
    assert found.to_numpy().tolist() == [
        [strategy, f"prompt {n}", str(n * n), sample]
        for strategy in ("zzzzz", label)
        for n in (3, 7)
        for sample in (0, 1)
    ]
