import functools
import http.server
import json
import threading

import pytest
import yaml

DOCUMENTS = [f"Document {n} says that {n * 7919} is a number, and then it goes on a while." for n in range(9)]


@pytest.fixture
def study(tmp_path, tiny_gpt2, monkeypatch):
    """A config on the tiny model, in the working folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS))
    config = {
        "model": str(tiny_gpt2),
        "data": {"source": "docs.jsonl", "prompt_tokens": 12, "limit": 7},
        "max_new_tokens": 10,
        "batch_size": 12,
        "dtype": "float32",
        "strategies": ["greedy", "top_p([0.8, 0.95])"],
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    return tmp_path / "study.yaml"


@pytest.fixture
def served(tmp_path):
    """The URL of `tmp_path` on loopback."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
