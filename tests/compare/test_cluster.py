import os
import socket
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import matplotlib
import psutil
import pytest

import clrl
from clrl.compare.parcel import Outbox, pack, unpack
from clrl.experiment.folder import RunFolder
from tests.compare.support import compare, train
from tests.helpers import DOOR_KEY, EMPTY, outcome

ray = pytest.importorskip("ray")
from clrl.compare.cluster import RayWorkers  # noqa: E402

# On its first go, it says which process it is in and waits there to be killed.
METHOD = """
import os, time
from pathlib import Path
import clrl

with open({imports!r}, "a") as file:
    print(os.getpid(), file=file)

class Linger(clrl.Method):
    def end_task(self, task):
        if task == 1 and not Path({victim!r}).exists():
            Path({victim!r} + ".new").write_text(str(os.getpid()))
            os.rename({victim!r} + ".new", {victim!r})
            time.sleep(600)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def node(home, name, options, **variables):
    """One `ray start`, and the end of just its processes."""
    log = Path(home, f"{name}.log")
    environment = os.environ | {"HOME": home, "TMPDIR": home, "MPLCONFIGDIR": matplotlib.get_cachedir()} | variables
    command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats", *options]
    command += ["--object-store-memory=80000000", "--dashboard-agent-listen-port=0", "--min-worker-port=0"]
    with log.open("wb") as file:
        process = psutil.Popen([*command, "--max-worker-port=0"], cwd=home, env=environment, stdout=file, stderr=file)
    try:
        wait_until(lambda: process.poll() is not None or b"Ray runtime started" in log.read_bytes())
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


@pytest.fixture
def cluster():
    """The address of a head with no CPU, and the process of a second node with two CPUs and a make-believe GPU."""
    port = free_port()
    # A short path, since Ray puts sockets in it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, ExitStack() as nodes:
        # Without this file, the head asks the clouds' metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        head = ["--head", f"--port={port}", "--num-cpus=0", "--num-gpus=0", "--include-dashboard=false"]
        nodes.enter_context(
            node(home, "head", [*head, f"--temp-dir={home}", f"--ray-client-server-port={free_port()}"])
        )
        # Ray would take a plain 127.0.0.1 to mean this machine's outward address.
        second = [f"--address=[::ffff:127.0.0.1]:{port}", "--num-cpus=2", "--num-gpus=1"]
        yield (
            f"127.0.0.1:{port}",
            nodes.enter_context(node(home, "second", second, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")),
        )


def test_a_cluster_trains_the_same_bits_through_the_death_of_a_worker(cluster, tmp_path, monkeypatch):
    address, second_node = cluster
    victim, imports = tmp_path / "victim", tmp_path / "imports"
    monkeypatch.setattr(sys.modules[RayWorkers.__module__], "SYNC_SECONDS", 0.2)
    Path("linger.py").write_text(METHOD.format(victim=str(victim), imports=str(imports)))
    agent = {"methods": ["ewc", "linger.py:Linger"]}

    def kill_a_worker():
        wait_until(victim.exists)
        (worker,) = (each for each in second_node.children(recursive=True) if each.pid == int(victim.read_text()))
        wait_until(RunFolder("out/mine/seed-0").boundary_file(1).exists)
        worker.kill()

    # One run is here already with a task less, so it has to travel both ways.
    train(agent, "out/mine/seed-1", [EMPTY], seed=1)
    killer = threading.Thread(target=kill_a_worker)
    killer.start()
    report = compare({"mine": agent}, ray=address, jobs=1, reference=True)
    killer.join()

    assert not report.failed and not ray.is_initialized()
    assert len(RunFolder("out/mine/seed-0").read_config().launches) == 2, "it started again from nothing"
    assert set(imports.read_text().split()) == {str(os.getpid())}, "the workers read the method's file"
    train(agent, "alone", reference=True)
    assert outcome("out/mine/seed-0") == outcome("alone")
    assert outcome("out/mine/seed-1")[0]["tasks"] == [EMPTY, DOOR_KEY]
    assert len(RunFolder("out/mine/seed-1").read_config().launches) == 2

    with closing(RayWorkers(address, None, "cuda", 1, runs_per_gpu=1)) as workers:
        assert (workers.slots, RayWorkers(address, None, "cuda", 1, runs_per_gpu=4).slots) == (1, 2)
        with pytest.raises(clrl.InputError, match=r"no node .* has 3 CPUs"):
            compare(ray=address, threads=3)


def test_an_address_with_no_cluster_is_refused_at_once(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(clrl.InputError, match="no cluster answers"):
            compare(ray=f"127.0.0.1:{unheard.getsockname()[1]}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{root}/x", "C:x", "..\\x", "link/x", ""])
def test_what_comes_back_stays_inside_the_run(name, tmp_path):
    Path("run").mkdir()
    Path("run/link").symlink_to(tmp_path)
    with pytest.raises(clrl.TrainingError, match="outside the run"):
        unpack({"config.yaml": b"", name.format(root=tmp_path): b""}, Path("run"))
    assert (os.listdir(), os.listdir("run")) == (["run"], ["link"])  # noqa: PTH208


def test_only_changes_come_back():
    sent = {"same": b"1", "changed": b"2", "inside/gone": b"3"}
    for folder in map(Path, ("here", "there")):
        unpack(sent, folder)
    outbox = Outbox(Path("there"))
    Path("there/inside/gone").unlink()
    Path("there/changed").write_bytes(b"44")
    back = outbox.changes()
    assert back == {"same": None, "changed": b"44"}
    unpack(back, Path("here"), frozenset(sent))
    assert pack(Path("here")) == {"same": b"1", "changed": b"44"}
