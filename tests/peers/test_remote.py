"""URLs, against an S3 server and a mock of the Hugging Face Hub, both on loopback."""

import json
import re
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.corpora import flac, shard_rows, write_containers
from tests.helpers import contents, shell
from tests.test_docs import ROOT, blocks

pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("tiny_default")]
PARQUET = ("--format", "parquet", "--clips", 2)


@pytest.fixture
def expected(cli):
    write_containers("in", 2, 6, 200_000)
    cli("encode", "in", "expected", *PARQUET)
    return shard_rows("expected")


@pytest.fixture
def s3(monkeypatch):
    """A client of a new server. Its `drops` is how many more reads from within a tar break off half-way."""
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    application = DomainDispatcherApplication(create_backend_app)

    def unreliable(environ, start_response):
        body = b"".join(application(environ, start_response))
        is_within = re.match(r"bytes=[1-9]", environ.get("HTTP_RANGE", "")) and environ["PATH_INFO"].endswith("0.tar")
        if is_within and client.drops:
            client.drops -= 1
            return [body[: len(body) // 2]]
        return [body]

    server = make_server("127.0.0.1", 0, unreliable, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    variables = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "DEFAULT_REGION": "us-east-1"}
    for name, value in (variables | {"ENDPOINT_URL": endpoint, "EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("FSSPEC_S3_ENDPOINT_URL", endpoint)
    client = boto3.client("s3", endpoint_url=endpoint)
    client.drops = 0
    client.create_bucket(Bucket="corpus")
    yield client
    server.shutdown()


def downloaded(s3, folder, bucket="corpus"):
    Path(folder).mkdir()
    for each in s3.list_objects_v2(Bucket=bucket, Prefix=f"{folder}/")["Contents"]:
        s3.download_file(bucket, each["Key"], each["Key"])
    return folder


def test_s3_in_and_out_with_a_connection_that_drops(cli, s3, expected):
    for name, data in contents("in").items():
        s3.put_object(Bucket="corpus", Key=f"in/{name}", Body=data)
    command = ["encode", "s3://corpus/in", "s3://corpus/out", *PARQUET, "--json"]
    s3.drops = 10**6
    assert shell(*command, check=False).returncode == 1
    assert b"unfinished" in shell("info", "s3://corpus/out", check=False).stderr
    s3.drops = 2
    assert json.loads(shell(*command).stdout)["skipped"] >= 6
    assert not s3.drops
    assert shard_rows(downloaded(s3, "out")) == expected
    shell("decode", "s3://corpus/out", "s3://corpus/heard")
    assert json.loads(shell("encode", "s3://corpus/heard", "s3://corpus/again", "--json").stdout)["done"] == 12
    assert not Path("s3:").exists()


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `in` as the folder `data` of any dataset."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        files = {f"data/{name}": data for name, data in contents("in").items()}
        listed = [{"type": "file", "path": name, "size": len(data), "oid": name} for name, data in files.items()]
        if "/resolve/" in path:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            self.answer(files[path.partition("/resolve/main/")[2]][first : last + 1], 206)
        elif path.endswith("/tree/main/data"):
            self.answer(json.dumps(listed).encode())
        elif "/tree/" in path:
            self.answer(json.dumps([{"type": "directory", "path": "data", "size": 0, "oid": "0"}]).encode())
        else:
            self.answer(json.dumps({"id": "owner/name", "sha": "0" * 40}).encode())

    def answer(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(Path("home").absolute()))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
        yield
        server.shutdown()


def test_a_dataset_on_the_hub(expected, hub):
    shell("encode", "hf://datasets/owner/name/data", "out", *PARQUET)
    assert shard_rows("out") == expected


def test_the_example_in_the_docs(expected, hub, s3, monkeypatch):
    (line,) = [line for text in blocks(ROOT / "docs/corpora.md", "sh") for line in text.splitlines() if "://" in line]
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    s3.create_bucket(Bucket="bucket")
    shell(*shlex.split(line)[1:])
    assert [row["codes"] for row in shard_rows(downloaded(s3, "tokens", "bucket"))] == [
        row["codes"] for row in expected
    ]


def test_compare_reads_from_s3_and_writes_its_page_there(s3):
    s3.put_object(Bucket="corpus", Key="in/a.flac", Body=flac(0))
    command = ["compare", "s3://corpus/in", "s3://corpus/page", "--no-wer", "-m", "opus:12"]
    shell(*command)
    assert b"--overwrite" in shell(*command, check=False).stderr
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket="corpus", Prefix="page/")["Contents"]]
    assert sorted(Path(key).suffix for key in keys) == [".html", ".png", ".png", ".svg", ".wav", ".wav"]
