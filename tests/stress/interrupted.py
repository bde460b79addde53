"""Ctrl-C at random moments of one conversation: `python -m tests.stress.interrupted ROUNDS SEED`.

A third number interrupts that many new conversations too, as they connect and close.
A timer's signal stands in for the key, since it can be aimed to within microseconds.
"""

import faulthandler
import random
import signal
import sys
import threading
import time
import traceback

from iflow_sync import Client, Pool

from .agents import Agents, answer_to, prompt_for
from .footprint import holdings, left_over
from .scenes import ENDING, READERS, allow


class Keyboard:
    def __init__(self):
        self._is_armed = False
        self.last = None
        signal.signal(signal.SIGALRM, self._press)

    def _press(self, number, frame):
        if not self._is_armed:
            return
        if frame.f_code.co_filename == threading.__file__:  # Python's own code there cannot bear it
            signal.setitimer(signal.ITIMER_REAL, 1e-4)
        else:
            self.last = traceback.extract_stack(frame)
            raise KeyboardInterrupt

    def interrupts(self, seconds, action, *arguments):
        try:
            try:
                self._is_armed = True
                signal.setitimer(signal.ITIMER_REAL, seconds)
                action(*arguments)
            finally:
                self._is_armed = False
        except KeyboardInterrupt:
            return True
        signal.setitimer(signal.ITIMER_REAL, 0)
        return False


def converse(way, rounds, chance, keyboard):
    """Return how many turns were interrupted."""

    def turn(kind, number):
        prompt = prompt_for(kind, number)
        text = chance.choice(READERS)(client, prompt)
        assert text == answer_to(prompt), f"{prompt} got {text[:80]!r}"

    hits, usual = 0, 0.001
    kinds = [kind for kind in ENDING if kind != "slow"]
    with Client(**way, on_permission_request=allow, idle_timeout=10) as client:
        for number in range(rounds):
            faulthandler.dump_traceback_later(60, exit=True)
            moment = usual * chance.random() * chance.choice((0.2, 1)) + 1e-6
            hits += keyboard.interrupts(moment, turn, chance.choice(kinds), -number)
            began = time.monotonic()
            turn(chance.choice(kinds), number)
            usual = min(time.monotonic() - began, 0.005)
    return hits


def begin_often(way, rounds, chance, keyboard):
    """The same for the first turn of a conversation, which connects, and for a pool's slot."""
    with Pool(1, wait_timeout=10, **way) as pool:
        for number in range(rounds):
            faulthandler.dump_traceback_later(60, exit=True)
            lost, prompt = prompt_for("plain", -number), prompt_for("plain", number)
            client = Client(**way)
            keyboard.interrupts(chance.random() / 200 + 1e-6, client.chat, lost)
            assert client.chat(prompt) == prompt
            client.close()
            keyboard.interrupts(chance.random() / 200 + 1e-6, pool.chat, lost)
            assert pool.chat(prompt) == prompt


def main(rounds, seed, beginnings=0):
    chance, keyboard = random.Random(seed), Keyboard()
    with Agents() as agents:
        converse(agents.calm[1], 0, chance, keyboard)  # starts the watchdog, which stays
        before = holdings()
        try:
            print(sum(converse(way, rounds, chance, keyboard) for way in agents.calm[:2]))
            for way in agents.calm:
                begin_often(way, beginnings, chance, keyboard)
        except Exception:
            print("The last Ctrl-C:\n", *traceback.format_list(keyboard.last), file=sys.stderr)
            raise
        assert not (leaks := left_over(before)), leaks


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
