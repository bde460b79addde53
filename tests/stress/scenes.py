"""What the threads of a stress run do. Each scene checks its own answers."""

import faulthandler
import gc
import itertools
import os
import signal
import threading
import traceback
from collections import Counter
from contextlib import contextmanager, suppress

import psutil

from iflow_sync import (
    AgentConnectionError,
    AgentError,
    AgentTimeoutError,
    AssistantMessage,
    Client,
    IFlowError,
    PermissionRequest,
    Pool,
    query,
)

from .agents import answer_to, prompt_for

ENDING = ("plain", "plain", "chunks", "slow", "ask", "large")
BOUND = 90
"""Seconds after which a scene counts as hung."""


def allow(request):
    return True


def said(messages):
    return "".join(m.text for m in messages if isinstance(m, AssistantMessage))


def by_chat(client, prompt, **limit):
    return client.chat(prompt, **limit)


def by_stream(client, prompt, **limit):
    return "".join(client.stream(prompt, **limit))


def by_messages(client, prompt, **limit):
    client.send(prompt, **limit)
    return said(client.messages())


def by_batches(client, prompt, **limit):
    run = client.send(prompt, **limit)
    text = said(itertools.chain.from_iterable(run.batches(0.01)))
    assert text == run.wait(), "two views of one turn differ"
    return text


READERS = (by_chat, by_stream, by_messages, by_batches)


class World:
    """What all threads share."""

    def __init__(self, agents):
        self.agents = agents
        self.numbers = itertools.count(1)
        self.turns = 0
        options = {"on_permission_request": allow}
        self.clients = [Client(**way, **options) for way in agents.calm]
        self.pools = [Pool(4, wait_timeout=BOUND, **way, **options) for way in agents.calm]

    def close(self):
        for each in self.clients + self.pools:
            each.close()


class Actor:
    """One thread."""

    def __init__(self, world, chance):
        self.world, self.chance = world, chance
        self.outcomes = Counter()

    def prompt(self, *kinds):
        self.world.turns = number = next(self.world.numbers)
        return prompt_for(self.chance.choice(kinds or ENDING), number)

    def options(self, ways=None):
        return {
            **self.chance.choice(ways or self.world.agents.calm),
            "on_permission_request": allow,
        }

    def turn(self, client, *kinds, secret="", may_be_cut=False, **limit):
        prompt = self.prompt(*kinds)
        whole = answer_to(prompt, secret)
        try:
            text = self.chance.choice(READERS)(client, prompt, **limit)
        except IFlowError as error:
            assert whole.startswith(error.partial or ""), f"{prompt} got {error.partial[:80]!r}"
            raise
        self.check(text, whole, may_be_cut)

    def turns(self, client):
        for _ in range(self.chance.randint(1, 4)):
            self.turn(client)

    def check(self, text, whole, may_be_cut=False):
        is_right = whole.startswith(text) if may_be_cut else text == whole
        assert is_right, f"expected {whole[:80]!r}, got {text[:80]!r}"
        self.outcomes["whole" if text == whole else "cut short"] += 1

    @contextmanager
    def excusing(self, *errors):
        try:
            yield
        except errors as error:
            self.outcomes[type(error).__name__] += 1

    def moment(self):
        return self.chance.choice((0.001, 0.01, 0.1, 0.5)) * self.chance.random() + 1e-6

    @contextmanager
    def meanwhile(self, action, until_over=False):
        """Run `action` on another thread at a random moment, once or again and again."""
        over, failures, moment = threading.Event(), [], self.moment()

        def act():
            try:
                while not over.wait(moment):
                    action()
                    if not until_over:
                        return
                    over.wait(0.02)
            except BaseException as error:
                failures.append(error)

        thread = threading.Thread(target=act)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            if failures:
                raise failures.pop()

    # The scenes.

    def converse(self):
        with Client(**self.options()) as client:
            self.turns(client)

    def share_a_client(self):
        self.turns(self.chance.choice(self.world.clients))

    def query(self):
        prompt = self.prompt()
        self.check(query(prompt, **self.options()), answer_to(prompt))

    def use_a_pool(self):
        prompt = self.prompt()
        self.check(self.chance.choice(self.world.pools).chat(prompt), answer_to(prompt))

    def map_and_leave(self):
        prompts = [self.prompt() for _ in range(4)]
        replies = self.chance.choice(self.world.pools).map(prompts, progress=False)
        for prompt, reply in zip(prompts[: self.chance.randint(1, 4)], replies, strict=False):
            assert reply.ok, reply.error
            self.check(reply, answer_to(prompt))

    def close_a_pool(self):
        prompts = [self.prompt("slow", "hang") for _ in range(3)] + [self.prompt("hang")]
        pool = Pool(2, **self.options())
        with self.meanwhile(pool.close), self.excusing(AgentConnectionError):
            for prompt, reply in zip(prompts, pool.map(prompts, progress=False), strict=True):
                self.check(reply, answer_to(prompt), not reply.ok)

    def call_a_tool(self):
        own, thread = str(self.chance.random()), threading.current_thread()

        def secret() -> str:
            """Tell the secret."""
            return own if threading.current_thread() is thread else "another thread"

        with Client(**self.options(self.world.agents.calm[:2]), tools=[secret]) as client:
            with self.meanwhile(client.abort):
                prompt = self.prompt("tool")
                reply = client.chat(prompt)
            if reply.status != "cancelled":
                self.check(reply, answer_to(prompt, own))
            self.turn(client, "tool", secret=own)

    def approve_from_afar(self):
        way = self.chance.choice(self.world.agents.calm)
        with Client(**way, permission_mode="manual") as client:
            run = client.send(prompt := self.prompt("ask"))
            for message in run:
                if isinstance(message, PermissionRequest):
                    threading.Timer(self.moment() / 10, message.allow).start()
            self.check(run.wait(), prompt)

    def abort(self):
        client = Client(**self.options())
        with self.meanwhile(client.abort, until_over=True):
            self.turn(client, "hang", *ENDING, may_be_cut=True)
        self.turns(client)
        client.close()

    def time_out(self):
        client = Client(**self.options())
        with self.excusing(AgentTimeoutError):
            self.turn(client, "hang", "hang", *ENDING, timeout=self.moment())
        self.turns(client)
        client.close()

    def leave_early(self):
        with Client(**self.options()) as client:
            read = self.chance.choice((client.stream, client.send))
            for _ in read(self.prompt("hang", "chunks", "ask")):
                break
            self.turns(client)

    def read_later(self):
        with Client(**self.options()) as client:
            run = client.send(prompt := self.prompt())
            self.turn(client)
            self.check(said(run), answer_to(prompt))

    def raise_in_a_callback(self):
        def once(message):
            if not raised:
                raised.append(True)
                raise ZeroDivisionError

        raised = []
        with Client(**self.options(), on_message=once) as client:
            with self.excusing(ZeroDivisionError):
                self.turn(client, "hang", *ENDING)
            self.turns(client)

    def meet_an_error(self):
        with Client(**self.options()) as client:
            with self.excusing(AgentError):
                self.turn(client, "fail")
            self.turns(client)

    def close_from_afar(self):
        client = Client(**self.options())
        with self.meanwhile(client.close), self.excusing(AgentConnectionError):
            self.turns(client)
            self.turn(client, "hang")

    def drop_a_client(self):
        run = Client(**self.options()).send(self.prompt("hang", *ENDING))
        if self.chance.random() < 0.7:  # the collector then closes it, on any thread
            cycle = [run]
            cycle.append(cycle)
        if self.chance.random() < 0.1:
            gc.collect()

    def fork_a_conversation(self):
        with Client(**self.options()) as client:
            self.turn(client)
            with client.fork() as copy:
                self.turn(copy)
                self.turn(client)

    def lose_the_agent(self):
        agents = self.world.agents
        client = Client(**self.options(agents.rough))
        blow = self.chance.choice((agents.cut_a_socket, self._kill_an_agent))
        with self.meanwhile(blow, until_over=True), self.excusing(AgentConnectionError):
            self.turns(client)
            self.turn(client, "exit", "slow")
        client.close()

    def fork_the_process(self):
        prompt, options = self.prompt("plain"), self.options()
        with Client(**self.options()) as client:
            run = client.send(own := self.prompt("slow"))
            if (child := os.fork()) == 0:
                _in_the_child(client, prompt, options)
            self.check(run.wait(), answer_to(own))
            self.turn(client)
        assert os.waitpid(child, 0)[1] == 0, "the forked child failed"

    def _kill_an_agent(self):
        rough = [way.get("agent") for way in self.world.agents.rough]
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if child.cmdline() in rough:
                    return child.kill()


def _in_the_child(inherited, prompt, options):
    try:
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(BOUND // 2)
        with suppress(AgentConnectionError):
            inherited.chat(prompt)
            raise AssertionError("the parent's client worked in the child")
        gc.collect()
        assert query(prompt, **options, keep_warm=0) == prompt
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


WEIGHTS = {
    Actor.converse: 6,
    Actor.share_a_client: 10,
    Actor.query: 3,
    Actor.use_a_pool: 3,
    Actor.map_and_leave: 2,
    Actor.close_a_pool: 1,
    Actor.call_a_tool: 3,
    Actor.approve_from_afar: 2,
    Actor.abort: 5,
    Actor.time_out: 5,
    Actor.leave_early: 4,
    Actor.read_later: 2,
    Actor.raise_in_a_callback: 2,
    Actor.meet_an_error: 1,
    Actor.close_from_afar: 5,
    Actor.drop_a_client: 5,
    Actor.fork_a_conversation: 2,
    Actor.lose_the_agent: 5,
    **({Actor.fork_the_process: 1} if hasattr(os, "fork") else {}),
}
