"""Loading by name, from a hub on loopback whose branch can move."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from tests.tiny import save_model
from trimtab.errors import StartupError
from trimtab.model.checkpoint import read_checkpoint

NAME, OLD, NEW = "acme/tiny", "a" * 40, "b" * 40


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.asked.append(self.path)
        revision, _, name = self.path.removeprefix(f"/{NAME}/resolve/").partition("/")
        commit = hub.main if revision == "main" else revision
        found = commit in hub.commits and (file := Path(hub.commits[commit], name)).is_file()
        content = file.read_bytes() if found else b""
        self.send_response(200 if found else 404)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header(*(("X-Repo-Commit", commit) if found else ("X-Error-Code", "EntryNotFound")))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_gpt2, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as hub:
        hub.commits, hub.main, hub.asked = (
            {OLD: tiny_gpt2, NEW: save_model(tmp_path / "new", seed=1)},
            OLD,
            [],
        )
        url = f"http://127.0.0.1:{hub.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()


def test_a_model_on_disk_is_loaded_without_the_hub_and_only_a_revision_changes_it(hub):
    old, new = (read_checkpoint(folder).info.fingerprint for folder in hub.commits.values())
    assert read_checkpoint(NAME).info.fingerprint == old
    hub.main, hub.asked = NEW, []
    assert (read_checkpoint(NAME).info.fingerprint, hub.asked) == (old, [])
    assert read_checkpoint(NAME, revision=NEW).info.fingerprint == new != old


def test_a_download_that_was_cut_short_goes_on_at_its_own_commit(hub, tmp_path):
    old = read_checkpoint(NAME).info.fingerprint
    (weights,) = tmp_path.glob("cache/*/snapshots/*/model.safetensors")
    weights.resolve().unlink()
    weights.unlink()
    hub.main = NEW
    assert read_checkpoint(NAME).info.fingerprint == old


def test_a_folder_has_no_revisions(tiny_gpt2):
    with pytest.raises(StartupError, match="TRIMTAB_MODEL_REVISION"):
        read_checkpoint(tiny_gpt2, revision="main")
