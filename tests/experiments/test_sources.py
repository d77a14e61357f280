import csv
import gzip
import io
import itertools
import json
import re

import pandas as pd
import pytest

from experiments import ExperimentError
from experiments.sources import Source, read_records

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
    "excel.csv": (as_csv(";", " Text") + ";\r\n  \r\n").encode("utf-8-sig"),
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


def test_reading_stops_where_the_reader_does(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(FILES["a.jsonl"] + b"not JSON\n")
    assert texts(tmp_path / "a.jsonl", limit=2) == TEXTS[:2]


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
        ("a.csv", b"My prompts\nid,text\n1,a\n", "line 1 must be a header"),
        ("a.txt", "café\n".encode("cp1252"), "not UTF-8"),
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
