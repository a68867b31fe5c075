"""Wherever a signal lands, a command dies of it in silence and leaves no litter, and Python gets its exception."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from audiotok.audio.reader import read_audio
from tests.helpers import COMMAND, default_interrupt, speechlike, wait_until, write_wav

pytestmark = pytest.mark.usefixtures("tiny_default")


@pytest.mark.skipif(sys.platform != "linux", reason="forks with torch loaded")
@pytest.mark.parametrize(
    ("command", "functions", "reached"),
    [
        ("decode in.tok out/a.wav", "audio.writer|system.files", "_Sink.write"),
        ("decode in.tok - --format flac", "audio.writer", "_Sink.write"),
        ("encode - out/a.tok", "audio.reader|byte_sources", "PipeBytes._reads"),
        ("roundtrip - out/a.wav", "rereadable|copy_pipe", "rereadable"),
        ("convert tokens out --format npy --jobs 1", "workers.(local|scheduler)", "LocalPool.close"),
    ],
)
def test_a_signal_in_any_function(mimi, clip, command, functions, reached):
    Path("input").write_bytes(clip.read_bytes())
    for path in ("in.tok", "tokens/a.tok", "tokens/b.tok"):
        mimi.encode(clip).save(path)
    scenario = [sys.executable, "-m", "tests.stopping_scenario", functions, *command.split()]
    done = subprocess.check_output(scenario, env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])})
    found = json.loads(done)
    assert found["faults"] == {}
    assert any(function.endswith(reached) for function in found["functions"])


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_leaves_no_output_and_the_next_leaves_no_litter(cli, stop):
    np.save("long.npy", np.ones((8, 100_000), np.int16))
    arguments = [*COMMAND, "decode", "long.npy", "out/a.wav"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, preexec_fn=default_interrupt) as process:
        wait_until(lambda: any(path.stat().st_size > 1000 for path in Path().glob("out/.*")))
        process.send_signal(stop)
        assert (process.wait(60), process.stderr.read()) == (-stop, b"")
    assert len(os.listdir("out")) == (stop == signal.SIGKILL)
    assert not os.path.exists("out/a.wav")
    np.save("short.npy", np.ones((8, 100), np.int16))
    cli("decode", "short.npy", "out/a.wav")
    assert os.listdir("out") == ["a.wav"]


def test_ctrl_c_while_waiting_on_a_pipe_writes_nothing():
    data = write_wav("long.wav", speechlike(2_000_000)).read_bytes()
    arguments = [*COMMAND, "encode", "-", "out.tok"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=default_interrupt
    ) as process:
        process.stdin.write(data[:3_000_000])  # returns only once most of it has been read
        process.stdin.flush()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (-signal.SIGINT, b"")
    assert not os.path.exists("out.tok")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_download_lets_the_hub_client_tidy_up(clip, stop):
    script = f"""
import os, signal, types, huggingface_hub, audiotok.cli

def download(*_, **__):
    os.mkdir("partial")
    try:
        signal.raise_signal({stop.value})
    finally:
        os.rename("partial", "tidied")

listing = types.SimpleNamespace(siblings=[types.SimpleNamespace(rfilename="model.safetensors", size=1)])
huggingface_hub.model_info, huggingface_hub.hf_hub_download = lambda *_, **__: listing, download
audiotok.cli.main()
"""
    command = [sys.executable, "-c", script, "encode", clip, "a.tok", "--model", "some/codec", "--quiet"]
    done = subprocess.run(command, capture_output=True, preexec_fn=default_interrupt)
    assert (done.returncode, done.stderr, sorted(os.listdir())) == (-stop, b"", ["in.wav", "tidied"])


@pytest.mark.parametrize("sent", [20, 100_000, 1_500_000], ids=["in the header", "at the start", "later"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_python_never_takes_an_interrupted_pipe_for_a_short_recording(sent, error):
    data, raised = write_wav("long.wav", speechlike(1_000_000)).read_bytes(), threading.Event()
    os.mkfifo("pipe")

    def feed():
        with suppress(BrokenPipeError), open("pipe", "wb", buffering=0) as pipe:
            pipe.write(data[:sent])
            time.sleep(0.1)  # for the reader to wait for more
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            raised.wait(60)

    def interrupt(number, frame):
        raised.set()
        raise error

    previous, feeder = signal.signal(signal.SIGUSR1, interrupt), threading.Thread(target=feed)
    feeder.start()
    try:
        with pytest.raises(error), read_audio("pipe") as audio:
            list(audio.blocks)
    finally:
        feeder.join()
        signal.signal(signal.SIGUSR1, previous)
