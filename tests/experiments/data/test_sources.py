import csv
import gzip
import io
import itertools
import json
import os
import re
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments import ExperimentError
from experiments.data.formats import READERS
from experiments.data.sources import read_records
from experiments.settings.source import Source

TEXTS = ["007", "NA", "null", "2020-01-01", ' spaces, "quotes"; and\ttabs ', "two\n\nparagraphs", "你好 🙂\u2028"]
JSONL = "".join(json.dumps({"id": n, "text": text}, ensure_ascii=False) + "\n" for n, text in enumerate(TEXTS))


def as_csv(delimiter=",", header="text"):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("id", header), *enumerate(TEXTS)])
    return buffer.getvalue()


FILES = {
    "a.jsonl": JSONL.encode(),
    "windows [1].JSONL": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "a.jsonl.gz": gzip.compress(JSONL.encode()),
    "lines.json": JSONL.encode(),
    "a.json": json.dumps([{"text": text} for text in TEXTS], indent=2).encode(),
    "strings.json": json.dumps(TEXTS).encode(),
    "a.csv": as_csv().encode(),
    "excel.csv": (as_csv(";", "Text ") + ";\r\n  \r\n").encode("utf-8-sig"),
    "titled.csv": ("My prompts, or some of them;\r\n;\r\n" + as_csv(";")).encode(),
    "hinted.csv": ("sep=,\r\n" + as_csv()).encode(),
    "one line.jsonl": json.dumps([{"text": text, "filler": "x" * 70_000} for text in TEXTS]).encode("utf-8-sig"),
    "подсказки (1) 100%.csv.gz": gzip.compress(as_csv().encode("utf-8-sig")),
    "a.tsv": as_csv("\t").encode(),
    "a.parquet": pd.DataFrame({"text": TEXTS}).to_parquet(),
}


def texts(source, limit=None, **options):
    source = Source(source=str(source), **options)
    return [record.text(source.field) for record in itertools.islice(read_records(source), limit)]


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_text_unchanged(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert texts(tmp_path / name) == TEXTS


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet"])
def test_a_url_reads_like_a_file(tmp_path, served, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert texts(f"{served}/{name}?download=1") == TEXTS


def test_a_missing_url_is_named(served):
    with pytest.raises(ExperimentError, match=r"absent\.jsonl"):
        texts(f"{served}/absent.jsonl")


def test_a_text_file_has_a_record_for_each_line_that_is_not_blank(tmp_path):
    (tmp_path / "prompts").write_bytes(b"\xef\xbb\xbfOne \r\n\r\n two\r\n")
    assert texts(tmp_path / "prompts", format="text") == ["One ", " two"]


def test_a_title_over_one_column_needs_a_blank_line_after_it(tmp_path):
    (tmp_path / "a.csv").write_text("My prompts\n\ntext\nOne\n")
    assert texts(tmp_path / "a.csv") == ["One"]


class Counted(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        self.bytes_read += len(content := super().read(size))
        return content

    read1 = read


@pytest.mark.parametrize("name", ["jsonl", "csv", "text", "parquet"])
def test_the_first_thousand_records_are_read_without_the_rest(name):
    letters = np.random.default_rng(0).integers(97, 123, (40_000, 500), np.uint8)
    frame = pd.DataFrame({"text": letters.view("S500")[:, 0].astype(str)})
    content = {
        "jsonl": lambda: frame.to_json(orient="records", lines=True).encode(),
        "csv": lambda: frame.to_csv().encode(),
        "text": lambda: "\n".join(frame.text).encode(),
        "parquet": frame.to_parquet,
    }[name]()
    first = itertools.islice(READERS[name](file := Counted(content), "text"), 1000)
    assert [fields["text"] for _, fields in first] == frame.text[:1000].tolist()
    assert 0 < file.bytes_read < len(content) / 4


@pytest.mark.parametrize(
    ("name", "frame"),
    [("a.jsonl", '"a"\n"{}"'), ("a.json", '["a",\n"{}"]'), ("a.csv", 'text\n"{}"'), ("a.txt", "a\n{}")],
)
def test_a_record_past_the_limit_is_refused(tmp_path, name, frame):
    (tmp_path / name).write_text(frame.format("x" * 10_000_001))
    with pytest.raises(ExperimentError, match=r"(line|entry) 2.*at most 10,000,000 characters"):
        texts(tmp_path / name)


@given(st.lists(st.text() | st.dictionaries(st.text(), st.text() | st.integers())), st.sampled_from([None, 1]))
def test_an_array_gives_its_entries(values, indent):
    content = json.dumps(values, indent=indent, ensure_ascii=False).encode()
    found = [fields for _, fields in READERS["json"](io.BytesIO(content), "text")]
    assert found == [value if isinstance(value, dict) else {"text": value} for value in json.loads(content)]


def test_a_file_that_changes_is_read_anew_though_its_size_and_time_do_not(tmp_path, served):
    for text in ("old", "new"):
        (tmp_path / "a.txt").write_text(text)
        os.utime(tmp_path / "a.txt", (0, 0))
        assert texts(tmp_path / "a.txt") == texts(f"{served}/a.txt") == [text]


@pytest.mark.parametrize("name", ["a.txt", "a.parquet"])
def test_a_download_that_breaks_off_is_never_taken_for_a_shorter_file(tmp_path, served, monkeypatch, name):
    (tmp_path / name).write_bytes(FILES.get(name, b"one\ntwo\n"))
    monkeypatch.setattr(SimpleHTTPRequestHandler, "copyfile", lambda _, source, out: out.write(source.read(4)))
    with pytest.raises(ExperimentError, match=f"cannot read {served}/{name}"):
        texts(f"{served}/{name}")


@pytest.mark.parametrize("streaming", [None, False])
def test_a_dataset_repository_is_read_by_name_and_split(tmp_path, monkeypatch, streaming):
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    (repository := tmp_path / "owner" / "corpus").mkdir(parents=True)
    configs = []
    for name in ("en", "de"):
        files = [{"split": split, "path": f"{name}-{split}.parquet"} for split in ("train", "test")]
        configs.append({"config_name": name, "data_files": files})
        for file in files:
            pd.DataFrame({"body": [file["path"]]}).to_parquet(repository / file["path"])
    (repository / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    options = {"field": "body", "name": "de", "streaming": streaming}
    assert texts("owner/corpus", split="test", **options) == ["de-test.parquet"]
    with pytest.raises(ExperimentError, match=r"set data\.split to one of train, test"):
        texts("owner/corpus", **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b"\n', "line 3"),
        ("a.jsonl", b'{"body": "a"}\n', "line 1 has no column 'text'. It has 'body'"),
        ("a.jsonl", b'{"text": null}\n', "must be text, not None"),
        ("a.jsonl", b'{"text": "a", "text": "b"}\n', "has a key twice"),
        ("a.jsonl", b'{"text": "\\ud83d"}\n', "surrogate"),
        ("a.csv", b"text\nHello, world\n", "line 2: 2 cells under a header of 1"),
        ("a.csv", b'text\n"never closed\nnext\n', "unexpected end of data"),
        ("a.csv", b"id;body\n1;a\n", "line 1 must be a header with a column 'text', but it has 'id', 'body'"),
        ("a.csv", b"kind,body\ntext,a\nimage,b\n", "line 2, which has that word, may be a record"),
        ("a.csv", b"One\ntext\nThree\n", "line 2, which has that word, may be a record"),
        ("a.csv", b"text,prompt,prompt\na,b,c\n", "line 1: the header names a column twice"),
        ("a.csv", b"id, text\n1,a\n2, b\n", "line 3: a space follows each delimiter"),
        ("a.csv", b"Text,TEXT\na,b\n", "line 2 has more than one column 'text'"),
        ("a.txt", "tea\ncafé\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.csv", "text\na\n".encode("utf-16"), "line 1 is not UTF-8"),
        ("a.json", b'[\n"a",\n{\n"text": oops}]', "line 4: Expecting value"),
        ("a.json", b'["a",\n"b"', "line 2: Expecting ',' delimiter"),
        ("a.json", b'["a"]\n["b"]', "line 2: Extra data"),
        pytest.param("a.json", b"[" * 100_000, "nested too deeply", id="nested"),
        ("a.parquet", b"PAR1 and no more", "cannot read"),
        ("a.jsonl.gz", FILES["a.jsonl.gz"][:-12], "cannot read"),
        ("a.docx", b"", "Set data.format"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ExperimentError, match=re.escape(message)) as caught:
        texts(tmp_path / name)
    assert name in str(caught.value)


def test_python_docs_is_prose_without_repeats():
    paragraphs = [paragraph for text in texts("builtin:python-docs") for paragraph in text.split("\n\n")]
    assert len(set(paragraphs)) == len(paragraphs)
    assert sum(len(paragraph.split()) for paragraph in paragraphs) > 20_000
    assert not any(re.search(r">>>|::=|\+---", paragraph) for paragraph in paragraphs)
