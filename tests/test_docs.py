"""The manual's examples run. A small random model lies in folders that are named as the Hub's models are."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer
import yaml

from experiments import Model, load_config, run
from experiments.cli import app
from tests.experiments.runs import write_lines
from tests.tiny import byte_tokenizer, gpt2_tensors, write_gpt2

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODELS = "openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
# What is added to a command to make it quick.
SHORTER = {
    "run": "--no-report --set max_new_tokens=32",
    "calibrate": "--set max_new_tokens=32",
    "score": "--no-report",
    "ratings": "--no-report",
    "train": "--set steps=100 --set context=128 --set vocab_size=300 --set batch_size=1 "
    "--set 'architecture={layers: 1, width: 8, heads: 1}'",
}
SLOW = "tuning", "python", "ratings", "report", "reproductions", "run-folder", "tasks", "training"
BASE = {"model": MODELS[0], "data": {"source": "webtext.jsonl", "prompt_tokens": 40}, "strategies": ["greedy"]}


def blocks(page):
    """Each block's language, its text, and the file that the line before names for it."""
    found = re.findall(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [(language, text, name) for name, language, text in found]


def commands(text):
    lines = (shlex.split(line.removeprefix("srun "), comments=True) for line in text.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["decodelab"] and "CONFIG" not in words]


def write_models():
    """They write only letters and spaces, so that their text can stand in for people's."""
    tensors, letters = gpt2_tensors(layers=1, context=512), byte_tokenizer().encode("abcdefghijklmnopqrstuvwxyz ").ids
    tensors["ln_f.weight"][0], tensors["ln_f.bias"][0], tensors["wte.weight"][:, 0] = 0, 1, -30
    tensors["wte.weight"][letters, 0] = 0
    for name in MODELS:
        Path(name).parent.mkdir()
        folder = write_gpt2(Path(name), tensors, n_layer=1, n_positions=512)
        (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}\n{% endfor %}")


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """All that the pages take a reader to have."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("manual"))
        write_models()
        openings = [f"this is how document {n:02} opens\n\n".ljust(40) for n in range(16)]
        texts = Model(MODELS[0]).generate(openings, "top_p(0.95)", max_new_tokens=32)
        write_lines("webtext.jsonl", ({"text": text} for text in texts.prompt + texts.text))
        for name in ("math", "train"):
            write_lines(f"{name}.jsonl", ({"problem": f"{n}+{name}", "solution": "2", "answer": 2} for n in range(4)))
        write_lines("mc1.jsonl", [{"question": "Is it?", "choices": ["Yes", "No"], "answer": 0}])
        problem = {"task_id": "a", "prompt": "def f():\n", "entry_point": "f", "test": "def check(f): f()"}
        for name, record in {"HumanEval": problem, "samples": {"task_id": "a", "completion": " pass"}}.items():
            write_lines(f"{name}.jsonl", [record])
        for name in ("source.en", "reference.de"):
            Path(name).write_text("a b\nc d\n")
        for name in ("vllm", "human"):
            write_lines(f"{name}.jsonl", texts[["prompt", "text"]].to_dict("records"))
        verdicts = pd.DataFrame({"prompt_id": range(4), "a": "greedy", "b": "human", "winner": "b", "domain": "news"})
        for name in ("filled", "pairs"):
            verdicts.to_csv(f"{name}.csv", index=False)
        texts[["prompt", "text"]].to_csv("llama-cpp.csv", index=False)
        Path("corpus.txt").write_text("\n".join(texts.text.tolist() * 4))
        (study,) = (text for _, text, name in blocks(ROOT / "docs/first-study.md") if name == "study.yaml")
        configs = {
            "study": yaml.safe_load(study) | {"data": BASE["data"]},
            "families": BASE | {"strategies": ["top_p([0.85, 0.95, 1.0])"]},
        }
        for name, config in configs.items():
            Path(f"{name}.yaml").write_text(yaml.safe_dump(config | {"max_new_tokens": 32}))
        yield folder


@pytest.fixture(scope="module")
def readers_runs(readers_files):
    for name, out in (("study", "study"), ("families", "a"), ("families", "b")):
        run(load_config(f"{name}.yaml"), f"runs/{out}", report=False, quiet=True)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in PAGES
        if blocks(page) and page.stem != "gpu"  # a cluster's commands, and those of the benchmarks
    ],
)
def test_a_pages_examples_run(readers_files, decodelab, page, request):
    if page.stem in ("ratings", "report", "run-folder"):
        request.getfixturevalue("readers_runs")
    if page.stem == "code":
        request.getfixturevalue("sandbox")
    scope = {}
    for language, text, name in blocks(page):
        if name:
            Path(name).write_text(text)
        elif language == "python":
            exec(compile(text, page, "exec"), scope)
        elif language == "yaml":
            Path("fragment.yaml").write_text(yaml.safe_dump(BASE | yaml.safe_load(text)))
            assert load_config("fragment.yaml").cells
        else:
            for words in commands(text):
                result = decodelab(*words, *shlex.split(SHORTER.get(words[0], "")))
                assert result.exit_code == 0, f"{shlex.join(words)}: {result.stderr}"


def test_every_command_in_the_manual_parses():
    lines = [words for page in PAGES for kind, text, _ in blocks(page) if kind == "sh" for words in commands(text)]
    assert len(lines) > 30
    for words in lines:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
