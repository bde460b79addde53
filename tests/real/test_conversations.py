"""Several turns, cancelling, resuming and managing conversations on real agents."""

import pytest

from iflow_sync import Client, SessionNotFoundError, UnsupportedOptionError

from ..agent_table import rows
from .model import Hang
from .support import supported


def test_a_conversation_survives_an_abort_and_a_new_model(rig):
    hang = Hang()
    rig.model.script("Noted.", hang, "Ada.")
    with Client(**rig.options) as client:
        assert client.chat("My name is Ada.") == "Noted."
        run = client.send("Think for long")
        assert hang.reached.wait(60)
        client.abort()
        assert run.wait().status == "cancelled"
        assert client.chat("What is my name?") == "Ada."
        assert "My name is Ada." in rig.model.requests[-1].text
        client.set_model(rig.model_name)
        assert client.chat("Again").ok
        assert rig.model.requests[-1].body["model"] == rig.model_name


def test_another_process_resumes_with_the_options_applied_again(rig):
    rig.model.script("Noted.", "Ada.")
    options = supported(rig, append_system_prompt="Also APPENDED.", disallowed_tools=["execute"])
    with Client(**options, keep_warm=0) as client:
        session_id = client.chat("My name is Ada.").session_id
    with Client(**options, session_id=session_id) as client:
        replayed = [entry.text for entry in client.history()]
        assert client.chat("What is my name?") == "Ada."
    request = rig.model.requests[-1]
    assert "My name is Ada." in request.text
    assert "APPENDED" in request.text
    assert rig.shell("").name not in request.tools
    assert replayed == ([] if rig.name == "iflow" else ["My name is Ada.", "Noted."])
    with pytest.raises(SessionNotFoundError, match="once it has had a prompt"):
        Client(**options, session_id="8d1f2c3e-0000-4000-8000-123456789abc").connect()


def test_list_fork_and_delete_work_or_are_refused(rig, request):
    can = [name for name, cells in rows("Methods").items() if cells[rig.name] == "works"]
    with Client(**rig.options) as client:
        if "fork()" in can:
            with client.fork() as early:
                assert early.session_id not in (None, client.session_id)
        client.chat("My name is Ada.")
        if "fork()" in can:
            with client.fork() as twin:
                twin.chat("TWIN-ONLY")
                assert "My name is Ada." in rig.model.requests[-1].text
            client.chat("Go on")
            assert "TWIN-ONLY" not in rig.model.requests[-1].text
        else:
            with pytest.raises(UnsupportedOptionError):
                client.fork()
    request.addfinalizer((manager := Client(**rig.options)).close)
    if "list_sessions()" in can:
        assert client.session_id in [info.session_id for info in manager.list_sessions()]
    else:
        with pytest.raises(UnsupportedOptionError):
            manager.list_sessions()
    if "delete_session()" in can:
        manager.delete_session(client.session_id)
        assert client.session_id not in [info.session_id for info in manager.list_sessions()]
    else:
        with pytest.raises(UnsupportedOptionError):
            manager.delete_session(client.session_id)
