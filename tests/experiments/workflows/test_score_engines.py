"""`score` on what other engines write, and on a run's own rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from analysis import table
from experiments import ExperimentError, score
from experiments.data import utf8
from experiments.data.sources import read_records
from experiments.settings.source import Source
from tests.experiments.runs import go, rows, write_lines
from tests.tiny import EOS, byte_tokenizer, gpt2_tensors, sentencepiece_tokenizer, write_gpt2


@pytest.fixture
def scored(study, tiny_gpt2):
    def call(*files, metrics="length", out="scored", model=tiny_gpt2, **settings):
        score(files, model, out, metrics=metrics, report=False, quiet=True, **settings)
        return rows(out)

    return call


def notes():
    return " ".join(json.loads(Path("scored/manifest.json").read_text())["notes"])


def reply(name, *texts, status=200):
    choices = [{"index": n, "message": {"content": text}, "finish_reason": "stop"} for n, text in enumerate(texts)]
    return {"custom_id": name, "response": {"status_code": status, "body": {"choices": choices[::-1]}}, "error": None}


def test_a_runs_own_rows_give_its_metrics_in_three_shapes(scored):
    """The random model writes bytes that are no text, so encoding its texts anew would give other ids."""
    model = write_gpt2(Path("ending"), eos_token_id=[EOS, *range(100, 120)])
    metrics = ["perplexity", "self_bleu2", "distinct_2", "length", "eos_rate", "kept_size"]
    go(f"model={model}", "strategies=top_p(0.95)", "samples=3", f"metrics={metrics}", "data.prompt_tokens=10")
    own, expected = rows(), table("out")
    assert {"eos", "length"} <= set(own.finish_reason)
    shuffled = own.sample(frac=1, random_state=0)
    shuffled.to_parquet("own.parquet")
    shuffled.to_json("own.jsonl", orient="records", lines=True)
    for file in ("own.parquet", "own.jsonl"):
        scored(file, metrics=metrics, out=f"from-{file}", model=model)
        pd.testing.assert_frame_equal(table(f"from-{file}"), expected, rtol=1e-4)

    requests = []
    for number, of_prompt in own[own.strategy != "human"].groupby("prompt_id"):
        outputs = [
            {"index": x.sample, "text": x.text, "token_ids": x.tokens.tolist(), "finish_reason": x.finish_reason}
            for x in of_prompt.replace({"finish_reason": {"eos": "stop"}}).itertuples()
        ]
        requests.append({"request_id": str(number + 50), "prompt": f"Document {number}", "outputs": outputs})
    write_lines("top_p(0.95).jsonl", requests)
    scored("top_p(0.95).jsonl", metrics=metrics[:-1], model=model)
    pd.testing.assert_series_equal(
        table("scored").iloc[0], expected.iloc[1][table("scored").columns], rtol=1e-4, check_names=False
    )


def test_ids_may_go_on_past_the_text_only_where_a_stop_string_ended_it(scored):
    ids = byte_tokenizer().encode("ab!").ids
    given = [("ab", "stop"), ("ab", "length"), ("xy", "stop")]
    write_lines("a.jsonl", [{"text": text, "tokens": ids, "finish_reason": ending} for text, ending in given])
    assert scored("a.jsonl").tokens.map(len).tolist() == [3, 2, 2]


def test_ids_of_another_tokenizer_are_not_used_and_that_is_said(scored):
    write_lines("a.jsonl", [{"text": "ab", "tokens": [5, 6, 7]}, {"text": "ab", "tokens": 2}])
    assert scored("a.jsonl").tokens.map(len).tolist() == [2, 2]
    assert "1 of 2 texts have tokens that do not decode" in notes()


def test_a_batch_is_recognised_and_takes_its_prompts_and_answers_by_id(scored):
    failed = [reply("q-3", status=429), {"custom_id": "q-4", "response": None, "error": {"code": "batch_expired"}}]
    write_lines("batch.jsonl", [reply("q-2", "It is 9."), *failed, reply("q-1", "4", "5"), reply("q-5", None)])
    write_lines(
        "key.jsonl", [{"prompt_id": f"q-{n}", "prompt": f"{n}?", "text": "x", "answer": n * 4} for n in (1, 2, 5)]
    )
    stored = scored("batch.jsonl", reference="key.jsonl", metrics="accuracy").query("strategy == 'batch'")
    assert stored.text.tolist() == ["4", "5", "It is 9.", ""] and set(stored.prompt_tokens.map(len)) == {2}
    assert table("scored").accuracy.iloc[-1] == pytest.approx((0.5 + 0 + 0) / 3)
    assert "failed requests: 2" in notes()
    Path("lines.txt").write_text("a\nb\n")
    with pytest.raises(ExperimentError, match=r"no fixed order, so .*lines\.txt needs a column prompt_id"):
        scored("batch.jsonl", reference="lines.txt", metrics="bleu", out="other")


def test_a_document_of_the_harness_counts_once_under_all_its_filters(scored):
    line = {"doc_id": 0, "target": "4", "arguments": {"gen_args_0": {"arg_0": "2+2?"}}, "resps": [[" 4", " 5"]]}
    write_lines("samples.jsonl", [line | {"filter": name} for name in ("strict", "flexible")])
    assert scored("samples.jsonl", metrics="accuracy", format="lm-eval").text.tolist() == [" 4", " 5"]
    assert table("scored").accuracy[0] == 0.5 and "under another filter: 1" in notes()
    write_lines("choices.jsonl", [line | {"resps": [[["-1.5", "False"]], [["-2.5", "False"]]]}])
    with pytest.raises(ExperimentError, match="scored by likelihood"):
        scored("choices.jsonl", out="other")


def test_a_list_of_texts_is_one_prompts_samples(scored):
    write_lines("a.jsonl", [{"out": [{"t": "a"}, {"t": "b"}]}, {"out": [{"t": "c"}]}])
    stored = scored("a.jsonl", columns={"text": "out[*].t"})
    assert stored[["prompt_id", "sample", "text"]].to_numpy().tolist() == [[0, 0, "a"], [0, 1, "b"], [1, 0, "c"]]


def test_settings_in_columns_are_refused_or_split_into_cells(scored):
    settings = [{"model": model, "temperature": value} for model in "xy" for value in (0.5, 1.0)]
    write_lines("a.jsonl", [{"prompt": "p", "text": "a" * n, **setting} for n, setting in enumerate(settings, 1)])
    with pytest.raises(ExperimentError, match="Give --by model,temperature"):
        scored("a.jsonl")
    assert len(scored("a.jsonl", by=[], out="pooled").strategy.unique()) == 1
    scored("a.jsonl", by=["model", "temperature"])
    assert table("scored").strategy[1] == "a (model=x, temperature=1)"
    assert table("scored", pivot=["given_model", "temperature"])["temperature=1"].dropna().tolist() == [2, 4]


def test_a_thought_counts_and_usage_is_the_cost(scored):
    messages = [{"reasoning_content": "Hm, 3.", "content": "4"}, {"reasoning": "It is 4", "content": None}]
    lines = [reply(f"q{n}", "") | {"answer": 4} for n in range(2)]
    for line, message in zip(lines, messages, strict=True):
        line["response"]["body"] = {"choices": [{"message": message}], "usage": {"completion_tokens": 900}}
    write_lines("b.jsonl", lines)
    stored = scored("b.jsonl", metrics=["accuracy", "cost"])
    assert stored.text.tolist() == ["<think>Hm, 3.</think>4", "<think>It is 4</think>"]
    assert table("scored")[["accuracy", "cost"]].iloc[0].tolist() == [0.5, 900]


@pytest.mark.parametrize("shape", ["column", "anthropic", "flat"])
def test_replies_meet_their_answers_by_custom_id_wherever_it_stands(scored, shape):
    def line(n):
        message = {"content": [{"type": "text", "text": str(n)}], "stop_reason": "end_turn"}
        anthropic = {"custom_id": f"q{n}", "result": {"type": "succeeded", "message": message}}
        flat = {"custom_id": f"q{n}", "response": str(n)}
        return {"column": reply(f"q{n}", str(n)), "anthropic": anthropic, "flat": flat}[shape]

    write_lines("b.jsonl", map(line, (2, 0, 1)))
    write_lines("key.jsonl", [{"prompt_id": f"q{n}", "text": "x", "answer": n} for n in range(3)])
    path = {"column": "response.body.choices[0].message.content", "flat": "response"}.get(shape)
    scored("b.jsonl", reference="key.jsonl", metrics="accuracy", columns={"text": path} if path else {})
    assert table("scored").set_index("strategy").accuracy["b"] == 1


def test_stop_alone_does_not_say_whether_the_model_ended_its_text(scored):
    write_lines("b.jsonl", [reply("q", "Done.")])
    scored("b.jsonl", metrics=["eos_rate", "length"])
    assert np.isnan(table("scored").eos_rate[0])


def logged(target, prompt="Q", **more):
    return {"doc_id": 0, "arguments": {"gen_args_0": {"arg_0": prompt}}, "resps": [["Roma"]], "target": target, **more}


def test_any_alias_of_the_harness_is_right(scored):
    write_lines("h.jsonl", [logged("['Rome', 'Roma']", ['[{"role": "user", "content": "Q"}]'], exact_match=1)])
    scored("h.jsonl", metrics="accuracy")
    assert table("scored").accuracy[0] == 1


@pytest.mark.parametrize(
    "line",
    [
        logged("0", doc={"instruction_id_list": ["punctuation:no_comma"]}),
        logged("assert f(1) == 2", pass_at_1=0),
        logged("number,date,spans", doc={"answer": {"number": "", "date": {}, "spans": ["Roma"]}}, em=1),
        logged("Roma", metrics=["bleu"]),
    ],
)
def test_a_target_that_is_no_answer_gives_no_accuracy(scored, line):
    write_lines("h.jsonl", [line])
    with pytest.raises(ExperimentError, match="has no 'answer'"):
        scored("h.jsonl", metrics="accuracy")


def test_padding_goes_and_the_user_says_what_an_echoed_prompt_means(scored):
    write_lines("a.jsonl", [{"prompt": "Hi", "text": "<|endoftext|>Hi you<|endoftext|><|endoftext|>"}])
    with pytest.raises(ExperimentError, match=r"--strip prompt .* --keep-prompt"):
        scored("a.jsonl")
    assert scored("a.jsonl", keep_prompt=True).text.tolist() == ["Hi you"] and "padding" in notes()
    assert scored("a.jsonl", strip=["prompt", "padding"], out="clean").text.tolist() == [" you"]


def test_text_has_its_ids_after_the_prompt_and_runs_that_bear_the_loss_are_noted(scored):
    """Token 267, two spaces, is made very unlikely."""
    tensors = gpt2_tensors()
    tensors["wte.weight"] = np.zeros((268, 16), np.float32)
    tensors["ln_f.weight"][:], tensors["ln_f.bias"][:], tensors["wte.weight"][267] = 0, 1, -2
    sentencepiece_tokenizer().save(str(write_gpt2(Path("pieces"), tensors, vocab_size=268) / "tokenizer.json"))
    write_lines("a.jsonl", [{"prompt": "b", "text": text, "strategy": text} for text in (",b", ",    b")])
    assert scored("a.jsonl", metrics="perplexity", model="pieces").tokens.iloc[1].tolist() == [262, 261]
    said = pd.read_csv("scored/metrics.csv").note.fillna("")
    assert "runs" not in said[0] and "of the loss lies in runs" in said[1]


def texts_of(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [record.text("text") for record in read_records(Source(source=str(path)))]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id\ttext\n1\t"Hi"\n2\t"Hello," she said.\n', ['"Hi"', '"Hello," she said.']),
        ('id\ttext\n1\t"never closed\n2\tb\n', ['"never closed', "b"]),
        ("text\nHello, world\na;b\n", ["Hello, world", "a;b"]),
        *(
            (pd.DataFrame({"text": texts, **more}).to_csv(sep="\t", index=False), texts)
            for texts in [["a\nb", 'say "so"', "c\td", '"']]
            for more in ({}, {"id": range(4)})
        ),
    ],
)
def test_tab_separated_files_of_both_kinds_are_read(tmp_path, content, expected):
    assert texts_of(tmp_path / "a.tsv", content) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", 'id\ttext\n1\t"a\n2\tb\n3\tc"\n4\td\n', "lines 2 to 4 may be one row"),
        ("a.txt", "one\ntwo\n".encode("utf-16-le"), "as UTF-16 is"),
        ("a.jsonl", '{"text": "a"}\n'.encode("utf-16-be"), "as UTF-16 is"),
        ("p.xlsx", b"PK", "Save the sheet as CSV"),
        ("a.jsonl", f'{{"text": "a", "other": "{"x" * 200}"}}', "line 1: a record may have at most 100 characters"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(utf8, "_LONGEST_LINE", 100)
    with pytest.raises(ExperimentError, match=message):
        texts_of(tmp_path / name, content)
