"""The cost of a job in `Pool.map`, against a scripted agent in another process."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from iflow_sync import Pool

SERVER = """
import json, sys
from iflow_sync.testing import ScriptedAgent
with ScriptedAgent() as agent:
    print(json.dumps(agent.command), flush=True)
    sys.stdin.read()
"""


def run(pool, jobs, checkpoint):
    replies = pool.map((f"p{n}" for n in range(jobs)), checkpoint=checkpoint, progress=False)
    assert sum(reply.ok for reply in replies) == jobs


def main():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server,
        tempfile.TemporaryDirectory() as folder,
        Pool(4, agent=json.loads(server.stdout.readline()), cwd=folder) as pool,
    ):
        run(pool, 20, Path(folder, "warm-up"))
        print("| Jobs | Run | Wall, ms a job | CPU, ms a job | Memory after, MiB |")
        for jobs in (100, 10_000):
            path = Path(folder, str(jobs))
            for name, checkpoint in (("plain", None), ("checkpoint", path), ("resumed", path)):
                wall, cpu = time.perf_counter(), time.process_time()
                run(pool, jobs, checkpoint)
                wall = (time.perf_counter() - wall) * 1000 / jobs
                cpu = (time.process_time() - cpu) * 1000 / jobs
                memory = psutil.Process().memory_info().rss / 2**20
                print(f"| {jobs:,} | {name} | {wall:.2f} | {cpu:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
