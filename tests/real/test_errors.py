"""A model's failure is a typed error on each real agent, and never an answer."""

import os
from contextlib import suppress

import psutil
import pytest

from iflow_sync import AgentConnectionError, AuthError, Client, ContextWindowError, query

from .model import Error, Hang
from .rig import API_KEY
from .support import is_alive, processes_of

TOO_LONG = {
    "error": {
        "type": "invalid_request_error",
        "code": "context_length_exceeded",
        "message": "prompt is too long: this model's maximum context length is 128000 tokens.",
    }
}


def test_model_errors_are_typed_and_the_conversation_goes_on(rig):
    with Client(**rig.options, idle_timeout=30) as client:
        rig.model.otherwise = Error(401, f"Incorrect API key provided: {API_KEY}")
        with pytest.raises(AuthError) as caught:
            client.chat("Hello")
        assert API_KEY not in f"{caught.value!r} {caught.value.data} {caught.value.partial}"
        assert caught.value.partial == ""
        rig.model.otherwise = Error(400, TOO_LONG)
        with pytest.raises(ContextWindowError):
            client.chat("Hello")
        rig.model.otherwise = "Fine."
        assert client.chat("Hello") == "Fine."


def test_a_killed_agent_is_noticed_and_leaves_nothing(rig):
    before = set(psutil.Process().children(recursive=True))
    rig.model.script(hang := Hang())
    with Client(**rig.options) as client:
        run = client.send("Hello")
        assert hang.reached.wait(60)
        started = set(psutil.Process().children(recursive=True)) - before
        for process in processes_of(rig):
            process.kill()
        with pytest.raises(AgentConnectionError) as caught:
            run.wait()
    assert caught.value.exit_status is not None
    _, left = psutil.wait_procs(started, timeout=10)
    assert list(filter(is_alive, left)) == []


def test_an_inherited_key_is_not_sent_to_another_endpoint(rig, monkeypatch):
    names = "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "IFLOW_API_KEY"
    monkeypatch.setattr(
        os,
        "environ",
        {
            **dict.fromkeys(names, "sk-for-elsewhere"),
            "ANTHROPIC_CUSTOM_HEADERS": "X-Key: sk-for-elsewhere",
        },
    )
    with suppress(AuthError):  # an agent may also insist on a key
        query("Hello", **{**rig.options, "api_key": None, "inherit_env": True})
    requests = [*rig.model.requests, *rig.model.side_requests]
    assert requests or rig.name == "iflow"
    assert not any("sk-for-elsewhere" in str(request.headers) for request in requests)
