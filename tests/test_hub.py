"""Downloads, by the real hub client from a small server on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import torch

from audiotok import AudiotokError, Tokenizer, Tokens
from audiotok.checkpoints.loading import load_model
from audiotok.checkpoints.locate import locate
from audiotok.families import encodec
from audiotok.families.family import renamed
from tests.helpers import MIMI, random_checkpoint, shell

COMMIT = "c" * 40
FILES = {name: (MIMI / name).read_bytes() for name in ("config.json", "model.safetensors")}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        name = (
            path.partition("/resolve/")[2].partition("/")[2]
            if "/resolve/" in path
            else "listing"
            if "/api/models/" in path
            else None
        )
        if not name:
            return self.answer(404)
        hub.requests.append((self.command, name, path))
        if hub.silent:
            return hub.closing.wait()
        if refusals := hub.refusals.get(name):
            return self.answer(*refusals.pop())
        if name == "listing":
            files = [{"rfilename": name, "size": hub.size or len(data)} for name, data in hub.files.items()]
            return self.answer(200, {}, json.dumps({"id": "some/codec", "sha": COMMIT, "siblings": files}).encode())
        data = hub.files[name]
        return self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(data).hexdigest()}, data)

    do_HEAD = do_GET

    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for header in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(isolated, tmp_path, monkeypatch):
    """The client reads its endpoint when it is imported, so only other processes use this one."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = dict(FILES)
        server.requests = []
        server.refusals = {}
        server.silent = False
        server.size = None
        server.closing = threading.Event()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


def fetch(model="some/codec"):
    """What locating the model prints, in a process that needs no torch."""
    script = """
import sys
from audiotok import AudiotokError
from audiotok.checkpoints.locate import locate
try:
    print(*(file.name for file in locate(sys.argv[1]).files))
except AudiotokError as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script, model], capture_output=True, text=True, timeout=120, check=True
    )
    return done.stdout.strip(), done.stderr


def cache(files, repository="some/codec"):
    """As another tool leaves it."""
    root = Path(os.environ["HF_HUB_CACHE"], f"models--{repository.replace('/', '--')}")
    for name, data in {
        "refs/main": COMMIT.encode(),
        **{f"snapshots/{COMMIT}/{n}": d for n, d in files.items()},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def downloaded(hub):
    return [name for method, name, _ in hub.requests if method == "GET"]


def test_a_hub_id_is_downloaded_once_and_pinned_in_the_tokens(hub, cli, clip):
    messages = shell("encode", clip, "a.tok", "--model", "some/codec").stderr.decode()
    assert f"downloading some/codec ({sum(map(len, FILES.values())) / 1e6:.1f} MB)" in messages
    assert fetch()[0] == "model.safetensors config.json"
    cli("decode", "a.tok", "a.wav")
    assert downloaded(hub) == ["listing", "config.json", "model.safetensors"]
    assert Tokens.load("a.tok").header.model == f"some/codec@{COMMIT}"


def test_a_hub_id_may_name_a_subfolder(hub, cli, clip):
    hub.files = {"model.safetensors": b"a language model"} | {f"parts/codec/{n}": data for n, data in FILES.items()}
    shell("encode", clip, "a.tok", "--model", "some/codec/parts/codec")
    assert Tokens.load("a.tok").header.model == f"some/codec/parts/codec@{COMMIT}"
    cli("decode", "a.tok", "a.wav")
    assert downloaded(hub) == ["listing", "parts/codec/config.json", "parts/codec/model.safetensors"]
    assert fetch("some/codec/parts")[0].endswith("no checkpoint that audiotok reads in parts/")


def test_a_subfolders_missing_config_is_fetched(hub):
    hub.files = {"config.json": b"{}"} | {f"codec/{name}": data for name, data in FILES.items()}
    cache({"codec/model.safetensors": FILES["model.safetensors"]})
    assert fetch("some/codec/codec")[0] == "model.safetensors config.json"
    assert downloaded(hub) == ["listing", "codec/config.json"]


def test_a_language_model_is_not_downloaded_in_place_of_its_codec(hub):
    hub.files |= {f"speech_tokenizer/{name}": data for name, data in FILES.items()}
    assert fetch()[0].endswith("some/codec/speech_tokenizer")
    assert downloaded(hub) == ["listing"]


def test_a_large_download_states_its_size_before_it_starts_even_in_python(hub):
    hub.files.pop("config.json")
    hub.size = 44_400_000_000
    hub.refusals["model.safetensors"] = [(401,)]
    assert "downloading some/codec (44.4 GB)" in fetch()[1]


def test_a_hub_that_never_answers_times_out(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    hub.silent = True
    assert "timed out" in fetch()[0]


@pytest.mark.parametrize("name", ["listing", "model.safetensors"])
def test_a_rate_limit_is_waited_out(hub, name):
    hub.refusals[name] = [(429, {"Retry-After": "0"})] * 2
    assert fetch()[0] == "model.safetensors config.json"
    assert not hub.refusals[name]


def test_a_rate_limit_that_lasts_is_named(hub):
    hub.refusals["listing"] = [(429, {"Retry-After": "0"})] * 9
    assert "(the hub answered 429); try again" in fetch()[0]
    assert len(hub.requests) == 5


@pytest.mark.parametrize(
    ("name", "status", "code", "cause"),
    [
        ("config.json", 401, "GatedRepo", "is gated"),
        ("config.json", 403, "GatedRepo", "is gated"),
        ("listing", 401, "RepoNotFound", "is private"),
    ],
)
def test_a_closed_repository_says_to_log_in(hub, name, status, code, cause):
    hub.refusals[name] = [(status, {"X-Error-Code": code})]
    message = fetch()[0]
    assert cause in message and message.endswith("hf auth login")


def test_a_missing_config_is_fetched_from_the_commit_of_the_cached_weights(hub):
    cache({"model.safetensors": FILES["model.safetensors"]})
    assert fetch()[0] == "model.safetensors config.json"
    assert downloaded(hub) == ["listing", "config.json"]
    assert all(COMMIT in path for *_, path in hub.requests)


def test_a_cached_config_of_last_resort_does_not_hide_the_right_one(hub):
    hub.files = {"model.pth": b"weights", "config.json": b"{}", "config.yaml": b"a: 1"}
    cache({"model.pth": b"weights", "config.json": b"{}"})
    assert fetch()[0] == "model.pth config.yaml"


@pytest.mark.parametrize("by_another_tool", [False, True])
def test_a_repository_without_a_config_is_asked_only_once(hub, by_another_tool):
    hub.files.pop("config.json")
    if by_another_tool:
        cache(hub.files)
    assert fetch()[0] == "model.safetensors"
    hub.requests.clear()
    assert fetch()[0] == "model.safetensors"
    assert not hub.requests


def test_without_a_network_the_missing_config_is_named():
    cache({"model.safetensors": FILES["model.safetensors"]})
    with pytest.raises(AudiotokError, match=f"without its config.json.*hf download some/codec --revision {COMMIT}"):
        Tokenizer.load("some/codec", "cpu")


def test_without_a_network_weights_that_need_no_config_load():
    folder = random_checkpoint("model", {"model_type": "encodec", **encodec._META_48KHZ, "target_bandwidths": [3]})
    meta = renamed(
        safetensors.torch.load_file(folder / "model.safetensors"),
        {
            r"^decoder\.layers\.(3|6|9|12)\.conv\.": r"decoder.model.\1.convtr.convtr.",
            r"^decoder\.layers\.(3|6|9|12)\.norm\.": r"decoder.model.\1.convtr.norm.",
            r"coder\.layers\.(.*)\.(conv|norm)\.": r"coder.model.\1.conv.\2.",
            r"coder\.layers\.": "coder.model.",
            r"^quantizer\.(layers\.\d+)\.": r"quantizer.vq.\1._",
        },
    )
    cache({"encodec.safetensors": safetensors.torch.save(meta)})
    assert Tokenizer.load("some/codec", "cpu").sample_rate == 48000


def test_the_source_of_a_short_name_keeps_its_commit_and_its_defaults():
    cache(FILES, "facebook/encodec_48khz")
    model = load_model("encodec-48khz", torch.device("cpu"))
    assert model.name == f"facebook/encodec_48khz@{COMMIT}"
    Path(os.environ["HF_HUB_CACHE"], "models--facebook--encodec_48khz/refs/main").write_text("d" * 40)
    again = load_model(model.source, torch.device("cpu"))
    assert (again.name, again.default_codebooks) == (model.name, 4)
    assert locate(model.name).source == model.name
