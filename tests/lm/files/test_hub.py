"""Downloads, against a stand-in for the Hub on loopback."""

import functools
import hashlib
import http.server
import json
import threading
from urllib.parse import urlsplit

import huggingface_hub
import pytest

import lm
import lm.files.hub
from tests.tiny import gpt2_tensors, write_gpt2

OLD, NEW = "a" * 40, "b" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        _, kind, *rest = urlsplit(self.path).path.replace("/api/models", "").lstrip("/").split("/")
        action, revision, *filename = [*rest, "revision", "main"][: max(2, len(rest))]
        commit = {"main": NEW, "v1": OLD}.get(revision, revision)
        if kind == "absent":
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if commit not in (OLD, NEW):
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files = {path.name: path.read_bytes() for path in (self.server.root / commit).iterdir()}
        if action == "revision":
            info = {"id": f"owner/{kind}", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, json.dumps(info).encode())
        if action == "tree":
            tree = [
                {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for n, c in files.items()
            ]
            return self.reply(200, json.dumps(tree).encode())
        if kind == "gated":
            return self.reply(403, b"", {"X-Error-Code": "GatedRepo"})
        self.server.fetched.add(filename[0])
        content = files[filename[0]]
        return self.reply(200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()})

    do_HEAD = do_GET

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        cut = self.server.dropping and self.path.endswith(self.server.dropping)
        self.wfile.write(b"" if self.command != "GET" else body[:20] if cut else body)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    write_gpt2(tmp_path / OLD, gpt2_tensors(seed=1))
    write_gpt2(tmp_path / NEW, gpt2_tensors(seed=2))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched, server.dropping = tmp_path, set(), None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = {
            "endpoint": f"http://127.0.0.1:{server.server_port}",
            "cache_dir": tmp_path / "cache",
            "token": False,
        }
        monkeypatch.setattr(
            lm.files.hub, "snapshot_download", functools.partial(huggingface_hub.snapshot_download, **options)
        )
        yield server
        server.shutdown()


def first_weight(*name):
    return float(lm.Checkpoint(*name).load("float32").embedding.weight[0, 0])


def test_a_revision_pins_the_commit_and_cached_models_load_offline(hub):
    old, new = (gpt2_tensors(seed)["wte.weight"][0, 0] for seed in (1, 2))
    assert lm.Checkpoint("owner/model", "v1").files.commit == OLD
    assert "model.safetensors" not in hub.fetched
    names = [("owner/model",), ("owner/model", "v1"), (f"owner/model@{OLD}",)]
    assert [first_weight(*name) for name in names] == [new, old, old]
    hub.shutdown()
    hub.server_close()
    assert [first_weight(*name) for name in names] == [new, old, old]
    with pytest.raises(lm.ModelError, match="Check the name and the network"):
        lm.Checkpoint("owner/uncached")


@pytest.mark.parametrize(
    ("name", "message"),
    [("owner/gated", "is gated"), ("owner/absent", "nor on the Hub"), ("owner/model@v9", "has no revision 'v9'")],
)
def test_a_refusal_of_the_hub_is_explained(hub, name, message):
    with pytest.raises(lm.ModelError, match=message):
        lm.Checkpoint(name)


@pytest.mark.parametrize("filename", ["generation_config.json", "model.safetensors"])
def test_a_network_that_drops_during_a_download_leaves_no_half_of_a_model(hub, monkeypatch, filename):
    monkeypatch.setattr(huggingface_hub.file_download.time, "sleep", lambda _: None)  # between its own retries
    (hub.root / NEW / "generation_config.json").write_text('{"eos_token_id": [1, 2, 3]}')
    hub.dropping = filename
    with pytest.raises(lm.ModelError, match="the network"):
        first_weight("owner/model")
    with monkeypatch.context() as offline, pytest.raises(lm.ModelError, match="the network"):
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        first_weight("owner/model")
    hub.dropping = None
    assert first_weight("owner/model") == gpt2_tensors(2)["wte.weight"][0, 0]
    assert lm.Checkpoint("owner/model").eos_ids == [1, 2, 3]
