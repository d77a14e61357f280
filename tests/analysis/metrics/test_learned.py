"""Each learned metric against its model, run by transformers on one text at a time."""

import collections
import importlib.util
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from analysis import AnalysisError, measure
from tests.scorers import directly, write_scorer

TEXTS = ["the cat sat", "a dog", "the cat sat", "it rains all day long", "no", "yes it is", "so", "why not then"]
PROMPTS = ["who sat"] * 4 + ["is it"] * 4
TINY = pytest.param(None, id="tiny")


def real(name):
    return pytest.param(name, marks=[pytest.mark.hub, pytest.mark.slow])


def measured(metric, texts=TEXTS, prompts=PROMPTS, **columns):
    rows = pd.DataFrame({"model": "m", "variant": "v", "strategy": "s", "text": texts, "prompt": prompts, **columns})
    found = measure(rows, [metric])
    return found.cells.iloc[0], found.texts.iloc[:, -1].to_numpy()


def unit(vectors):
    return np.asarray(vectors) / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("name", [TINY, "cls", real("sentence-transformers/all-MiniLM-L6-v2")])
def test_cosines_of_embeddings(transformers, tmp_path, name):
    pool = (lambda states: states[0]) if name == "cls" else (lambda states: states.mean(axis=0))
    if name in (None, "cls"):
        name = write_scorer(transformers, tmp_path, pooling=name and "pooling_mode_cls_token")
    model = directly(transformers, transformers.AutoModel, name)

    def cosine(*texts):
        return np.dot(*unit([pool(model(text).last_hidden_state[0].numpy()) for text in texts]))

    within = [cosine(*pair) for own in (TEXTS[:4], TEXTS[4:]) for pair in itertools.combinations(own, 2)]
    assert measured(f"semantic_diversity({name!r})")[0].value == pytest.approx(1 - np.mean(within), abs=1e-4)
    thoughtful = [f"<think>hm</think>{text}" for text in TEXTS]
    expected = list(map(cosine, TEXTS, PROMPTS))
    assert measured(f"similarity({name!r})", thoughtful)[1] == pytest.approx(expected, abs=1e-4)
    expected = [max(cosine(text, "a cat"), cosine(text, "rain")) for text in TEXTS]
    assert measured(f"similarity({name!r})", reference=[["a cat", "rain"]] * 8)[1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", [TINY, real("distilbert/distilbert-base-uncased-finetuned-sst-2-english")])
def test_a_labels_probability(transformers, tmp_path, name):
    name = name or write_scorer(transformers, tmp_path, ["NEGATIVE", "POSITIVE"])
    model = directly(transformers, transformers.AutoModelForSequenceClassification, name)
    expected = [special.softmax(model(text).logits[0].numpy())[1] for text in TEXTS]
    assert measured(f"classifier({name!r}, 'positive')")[1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", [TINY, "chat", real("cross-encoder/ms-marco-MiniLM-L6-v2")])
def test_a_reward_models_output(transformers, tmp_path, name):
    inputs = list(zip(PROMPTS, TEXTS, strict=True))
    if name == "chat":
        template = "[CLS] {% for m in messages %}{{ m.role[0] }} {{ m.content }} {% endfor %}[SEP]"
        inputs = [[f"u {prompt} a {text}"] for prompt, text in inputs]
    is_chat, name = name == "chat", name if name and "/" in name else write_scorer(transformers, tmp_path, ["score"])
    if is_chat:
        (tmp_path / "chat_template.jinja").write_text(template)
    model = directly(transformers, transformers.AutoModelForSequenceClassification, name)
    assert measured(f"classifier({name!r})")[1] == pytest.approx([model(*x).logits.item() for x in inputs], abs=1e-4)


@pytest.mark.parametrize("name", [TINY, real("facebook/bart-large-mnli")])
def test_semantic_entropy_is_that_of_kuhns_classes(transformers, tmp_path, name):
    texts = ["Paris", "It is Paris", "Paris", "Rome", "Yes </s>", "No", "Yes it is", "It is not"]
    prompts = ["What is the capital of France?"] * 4 + ["Is ice cold?"] * 4
    name = name or write_scorer(transformers, tmp_path, ["contradiction", "neutral", "entailment"], 128, seed=2)
    model, entropies = directly(transformers, transformers.AutoModelForSequenceClassification, name), []
    for start in (0, 4):
        classes = collections.Counter()
        for said in (f"{prompts[start]} {text}" for text in texts[start : start + 4]):
            alike = (
                x for x in classes if x == said or all(model(*p).logits.argmax() == 2 for p in [(x, said), (said, x)])
            )
            classes[next(alike, said)] += 1
        entropies.append(stats.entropy(list(classes.values())))
    assert 0 < sum(entropies) < stats.entropy([2, 1, 1]) + np.log(4)  # some were joined, and some were not
    found = measured(f"semantic_entropy({name!r})", texts, prompts, sample=[0, 1, 2, 3] * 2)[0]
    assert found.value == pytest.approx(np.mean(entropies), abs=1e-4)


def test_bertscore_matches_tokens_greedily(transformers, tmp_path):
    model = directly(transformers, transformers.AutoModel, name := write_scorer(transformers, tmp_path))

    def f1(*texts):
        own, other = (unit(model(text).hidden_states[1][0].numpy()) for text in texts)
        return stats.hmean([(own[1:-1] @ other.T).max(axis=1).mean(), (other[1:-1] @ own.T).max(axis=1).mean()])

    found = measured(f"bertscore({name!r}, 1)", [*TEXTS[:7], " "], reference="a cat sits")[1]
    assert found == pytest.approx([*(f1(text, "a cat sits") for text in TEXTS[:7]), 0], abs=1e-4)


@pytest.mark.hub
@pytest.mark.slow
def test_bertscore_gives_the_published_values(transformers, public_data):
    from analysis.scorers.encoder import TokenEncoder

    texts, references = ((public_data / f"bertscore/{name}.txt").read_text().splitlines() for name in ("hyps", "refs"))
    scores = TokenEncoder("FacebookAI/roberta-large", 17).bertscores(list(zip(texts, references, strict=True)))
    assert np.mean([score.values for score in scores], axis=0) == pytest.approx(
        [0.957378, 0.961325, 0.959333], abs=1e-5
    )
    found = measured("bertscore('FacebookAI/roberta-large', 17)", texts, "", reference=references)[0]
    assert found.value == pytest.approx(0.959333, abs=1e-5)


def test_a_long_text_is_read_to_its_end_or_said_to_be_cut(transformers, tmp_path):
    name = write_scorer(transformers, tmp_path / "a", ["bad", "good"], window=12)
    model = directly(transformers, transformers.AutoModelForSequenceClassification, name)
    first, last = (special.softmax(model(part).logits[0].numpy())[1] for part in ("abcdefghij", "xyz"))
    cell, values = measured(f"classifier({name!r}, 'good')", ["abcdefghij xyz", "a"], "p")
    assert values[0] == pytest.approx((12 * first + 5 * last) / 17, abs=1e-4)
    assert "1 of 2 texts exceed the scorer's window of 12 tokens, and were read in parts" in cell.note
    name = write_scorer(transformers, tmp_path / "b", ["score"], window=12)
    assert "1 of 2 texts exceed" in measured(f"classifier({name!r})", ["abcdefghij xyz", "a"], "p")[0].note


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("classifier('plain', 'a')", "no trained head"),
        ("classifier('two')", "several outputs. Give one as label: a, b"),
        ("classifier('two', 'c')", "no label 'c'. It has a, b"),
        ("semantic_entropy('two')", "no label 'entailment'"),
        ("bertscore('plain', 17)", "layers 0 to 2, and no layer 17"),
        ("similarity('./absent')", "is no folder"),
        ("similarity('odd')", "pools by pooling_mode_weightedmean_tokens"),
    ],
)
def test_a_model_that_would_give_nonsense_is_refused(transformers, tmp_path, monkeypatch, metric, message):
    monkeypatch.chdir(tmp_path)
    write_scorer(transformers, tmp_path / "plain")
    write_scorer(transformers, tmp_path / "two", ["a", "b"])
    write_scorer(transformers, tmp_path / "odd", pooling="pooling_mode_weightedmean_tokens")
    with pytest.raises(AnalysisError, match=message):
        measured(metric, reference="a")


def test_without_the_extra_a_run_is_refused_before_it_generates(study, decodelab, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *more: None if name == "torch" else find_spec(name, *more)
    )
    result = decodelab("run", study, "--out=out", "--set", "metrics=similarity('some/model')")
    assert result.exit_code == 2 and 'pip install ".[scorers]"' in result.stderr and not (study.parent / "out").exists()
