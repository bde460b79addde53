"""Batches on a Dask cluster and a process pool, and the Celery recipe on a real worker."""

import importlib.util
import multiprocessing
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from iflow_sync import AgentConnectionError, AgentError, AuthError, Job
from iflow_sync.testing import CallTool, Delay, Echo, Fail, ScriptedAgent, ToolCall
from tests.batch_support import Place, end_this_worker, held_until, scripted_pools, where
from tests.real.install import require

script = pytest.fixture(scripted_pools, name="script")

RECIPE = Path(__file__).parents[1] / "docs" / "examples" / "celery_tasks.py"


def dask_cluster(stack, folder):
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=folder,
    )
    return stack.enter_context(Client(stack.enter_context(cluster))).get_executor()


def process_pool(stack, folder):
    return stack.enter_context(ProcessPoolExecutor(2, multiprocessing.get_context("spawn")))


@pytest.mark.parametrize("start", [dask_cluster, process_pool])
def test_each_worker_keeps_its_agent_warm(script, start, tmp_path, monkeypatch):
    when = {"where": [CallTool("where"), Delay(0.05), Echo("tool")]}
    agent, pool = script(when={**when, "fail": Fail("No"), "key": Fail("Invalid API key")})
    monkeypatch.setenv("SCRIPTED_AGENT", " ".join(agent.command))
    (tmp_path / "notes.txt").write_text("Shipped with the job")
    with ExitStack() as stack:
        options = {"executor": start(stack, tmp_path), "output": Place, "tools": [where]}
        places, sessions = {}, []
        for reply in pool.map(iter(lambda: "where", None), **options):
            places.setdefault(reply.value.worker, []).append(tuple(reply.value.agents))
            sessions.append(reply.session_id)
            if len(places) == 2 and min(map(len, places.values())) >= 3:
                break
        jobs, checkpoint = ["fail", Job("where", files=tmp_path / "notes.txt")], tmp_path / "run"
        failed, fine = pool.map(jobs, checkpoint=checkpoint, **options)
        (again,) = pool.map(jobs[1:], checkpoint=checkpoint, **options)
        with pytest.raises(AuthError):
            list(pool.map(["key"], **options))
    assert os.getpid() not in places
    for agents in places.values():
        assert len(set(agents)) == len(agents[0]) == 1
    assert sum(frame.get("method") == "initialize" for frame in agent.received) == 2
    assert len(set(sessions)) == len(sessions)
    assert isinstance(failed.error, AgentError)
    assert (again.session_id, again.value) == (fine.session_id, fine.value)
    assert "Shipped with the job" in str(agent.received)


def test_dask_sends_no_prompt_again_after_a_worker_dies(script, tmp_path):
    agent, pool = script(when={"pay": ToolCall("shell", ask=True)}, size=1)
    with ExitStack() as stack:
        options = {"agent": None, "url": agent.url, "executor": dask_cluster(stack, tmp_path)}
        lost, fine = pool.map(["pay", "fine"], on_permission_request=end_this_worker, **options)
    assert agent.prompts == ["pay", "fine"]
    assert isinstance(lost.error, AgentConnectionError)
    assert "retries=" in str(lost.error)
    assert fine.ok


def test_a_closed_dask_client_is_raised(script):
    from distributed import Client

    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with Client(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=local
    ) as cluster:
        pass
    with pytest.raises(RuntimeError, match="Dask client is closed"):
        list(script()[1].map(["a"], executor=cluster))


def test_a_process_pool_starts_no_job_of_a_closed_batch(script, tmp_path, monkeypatch):
    release, submitted = threading.Event(), threading.Semaphore(0)
    agent, pool = script(when={"held": held_until(release)}, size=4)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    class Processes(ProcessPoolExecutor):
        def submit(self, *call):
            future = super().submit(*call)
            submitted.release()
            return future

    def prompts():
        for prompt in ("quick", "held", "queued", "queued too"):
            yield prompt
            assert submitted.acquire(timeout=60)

    with Processes(1, multiprocessing.get_context("spawn")) as executor, ExitStack() as stack:
        stack.callback(release.set)
        replies = pool.map(prompts(), agent=None, url=agent.url, executor=executor)
        assert next(replies) == "quick"
        agent.wait_for("session/prompt", 60, count=2)
        replies.close()
    assert agent.prompts == ["quick", "held"]
    assert not list(tmp_path.glob("iflow_sync-*"))


def test_a_callback_that_cannot_be_pickled_is_raised(script, tmp_path):
    with ExitStack() as stack, pytest.raises((pickle.PicklingError, AttributeError)):
        executor = process_pool(stack, tmp_path)
        list(script()[1].map(["a"], executor=executor, on_message=lambda message: None))


def run_until_the_end(stack, command, **how):
    process = stack.enter_context(subprocess.Popen(command, **how))
    stack.callback(process.terminate)
    return process


@pytest.mark.skipif(sys.platform == "win32", reason="Celery's prefork pool needs fork")
def test_a_conversation_goes_on_in_another_celery_worker(tmp_path, monkeypatch):
    redis = require("redis-server")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())  # a socket's path must be short
        socket = Path(folder, "redis")
        command = [redis, "--port", "0", "--unixsocket", socket, "--save", ""]
        server = run_until_the_end(stack, command, cwd=folder)
        while not socket.exists():
            assert server.poll() is None
            time.sleep(0.01)
        agent = stack.enter_context(ScriptedAgent("First turn", "Second turn", "Third"))
        monkeypatch.setenv("REDIS_URL", f"redis+socket://{socket}")
        monkeypatch.setenv("WORKSPACE", str(tmp_path))
        monkeypatch.setenv("IFLOW_SYNC_AGENT", shlex.join(agent.command))
        for queue in ("one", "two"):  # a queue each, to choose who takes a turn
            flags = f"-P prefork -c 1 -Q {queue} -n {queue} --without-mingle --without-gossip"
            command = [sys.executable, "-m", "celery", "-A", RECIPE.stem, "worker", *flags.split()]
            environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
            run_until_the_end(stack, command, cwd=RECIPE.parent, env=environment)
        spec = importlib.util.spec_from_file_location(RECIPE.stem, RECIPE)
        spec.loader.exec_module(recipe := importlib.util.module_from_spec(spec))
        stack.callback(recipe.app.close)

        def ask(queue, *arguments):
            return recipe.ask.apply_async(arguments, queue=queue).get(timeout=60)

        first = ask("one", "Remember 7")
        second = ask("two", "What was it?", first["session_id"])
        other = ask("two", "Something new")
        started = sum(frame.get("method") == "initialize" for frame in agent.received)
        third = ask("one", "And again?", first["session_id"])
    assert [r["text"] for r in (first, second, third)] == ["First turn", "Second turn", "Third"]
    assert first["session_id"] == second["session_id"] != other["session_id"]
    assert started == 2
