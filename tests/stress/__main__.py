"""Many threads use and misuse the client at once: `python -m tests.stress --help`.

Each call must give its own answer or an error that its scene explains, and nothing may be left
behind. The seed fixes each thread's choices, though not how the threads interleave.
"""

import argparse
import faulthandler
import json
import os
import random
import sys
import threading
import time
import traceback
from collections import Counter

from iflow_sync import query

from .agents import Agents
from .footprint import holdings, left_over, memory
from .scenes import BOUND, WEIGHTS, Actor, World

_MOST_NEW_BLOCKS = 5000  # for caches; one block a turn would pass it in a full run


class Stress:
    def __init__(self, agents, scenes, chance):
        self.faults, self.outcomes = Counter(), Counter()
        self.slowest = 0
        self._agents, self._scenes, self._chance = agents, scenes, chance
        self._began = {}
        threading.excepthook = sys.unraisablehook = lambda caught: self.note(caught.exc_value)

    def note(self, error):
        lines = traceback.format_exception(error)
        fault = f"{type(error).__name__}: {str(error)[:60]}"
        if fault not in self.faults:
            print(*lines, sep="", file=sys.stderr, flush=True)
        self.faults[fault] += 1

    def run(self, turns, threads):
        world = World(self._agents)
        actors = [Actor(world, random.Random(self._chance.random())) for _ in range(threads)]
        unplayed = list(self._scenes)
        workers = [threading.Thread(target=self._work, args=(a, turns, unplayed)) for a in actors]
        for worker in workers:
            worker.start()
        for worker in workers:
            while worker.is_alive():
                worker.join(1)
                self._end_if_hung()
        world.close()
        self.outcomes = sum((actor.outcomes for actor in actors), Counter())
        return world.turns

    def _work(self, actor, turns, unplayed):
        weights = [WEIGHTS[scene] for scene in self._scenes]
        while unplayed or actor.world.turns < turns:
            try:
                scene = unplayed.pop()
            except IndexError:
                (scene,) = actor.chance.choices(self._scenes, weights)
            self._began[actor] = time.monotonic()
            try:
                scene(actor)
            except Exception as error:
                self.note(error)
            self.slowest = max(self.slowest, time.monotonic() - self._began.pop(actor))

    def _end_if_hung(self):
        if any(time.monotonic() - began > BOUND for began in self._began.copy().values()):
            print(f"A scene has taken over {BOUND} s.", file=sys.stderr, flush=True)
            faulthandler.dump_traceback()
            os._exit(1)


def main():
    names = {scene.__name__: scene for scene in WEIGHTS}
    parser = argparse.ArgumentParser("python -m tests.stress", description=__doc__)
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--threads", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--switch-interval", type=float, default=sys.getswitchinterval())
    parser.add_argument("--scenes", nargs="+", choices=names, default=names, metavar="SCENE")
    given = parser.parse_args()
    sys.setswitchinterval(given.switch_interval)

    with Agents() as agents:
        stress = Stress(agents, [names[name] for name in given.scenes], random.Random(given.seed))
        query("Start the watchdog, which stays", **agents.calm[1])
        before = holdings()
        stress.run(0, given.threads)  # each scene once, for its imports and caches
        left_over(before)
        start, began = memory(), time.monotonic()
        turns = stress.run(given.turns, given.threads)
        seconds = time.monotonic() - began
        leaks, end = left_over(before), memory()
    if end["blocks"] - start["blocks"] > _MOST_NEW_BLOCKS:
        leaks["memory blocks"] = end["blocks"] - start["blocks"]
    report = {
        "turns": turns,
        "seconds": round(seconds, 1),
        "slowest scene": round(stress.slowest, 1),
        "outcomes": stress.outcomes,
        "memory": [start, end],
        "leaks": leaks,
        "faults": stress.faults,
    }
    print(json.dumps(report, indent=1))
    return 1 if leaks or stress.faults else 0


if __name__ == "__main__":
    sys.exit(main())
