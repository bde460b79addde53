"""The agent's `fs/*` requests stay inside the allowed folders."""

import pytest

from iflow_sync.testing import Request, ToolCall


@pytest.fixture
def work(tmp_path):
    (tmp_path / "secret").write_text("secret")
    (work := tmp_path / "work").mkdir()
    (work / "a.txt").write_bytes("一\r\n二\n三\n".encode())
    (work / "link").symlink_to(tmp_path / "secret")
    return work


def response(stage, work, verb, path, params=(), **options):
    stage.script(
        [Request(f"fs/{verb}_text_file", {"path": f"{work}/{path}", **dict(params)}), "Ok"]
    )
    stage.client(cwd=work, **{"file_access": True, **options}).chat("Go")
    return next(frame for frame in stage.agent.received if "method" not in frame)


def test_it_is_off_by_default(stage, work):
    assert response(stage, work, "read", "a.txt", file_access=None)["error"]["code"] == -32601
    offered = stage.agent.wait_for("initialize")["params"]["clientCapabilities"]["fs"]
    assert offered == {"readTextFile": False, "writeTextFile": False}


def test_reading_and_writing(stage, work):
    assert response(stage, work, "read", "a.txt")["result"] == {"content": "一\r\n二\n三\n"}
    assert response(stage, work, "read", "a.txt", {"line": 2, "limit": 1})["result"] == {
        "content": "二\n"
    }
    assert (
        response(stage, work, "write", "new/b.txt", {"content": "b\r\n"}, auto_approve="edit")[
            "result"
        ]
        == {}
    )
    assert (work / "new" / "b.txt").read_bytes() == b"b\r\n"


@pytest.mark.parametrize(
    ("verb", "path", "options"),
    [
        ("read", "../secret", {}),
        ("read", "link", {}),
        ("read", "missing", {}),
        ("read", ".", {}),
        ("read", "a.txt", {"file_max_size": 3}),
        ("read", "a.txt", {"file_allowed_dirs": []}),
        ("write", "link", {}),
        ("write", "a.txt", {"auto_approve": None}),
        ("write", "a.txt", {"file_read_only": True}),
        ("write", "a.txt", {"permission_mode": "plan"}),
        ("write", "a.txt", {"file_max_size": 3}),
    ],
)
def test_a_refusal_is_a_protocol_error_and_changes_nothing(stage, work, verb, path, options):
    assert "error" in response(
        stage, work, verb, path, {"content": "changed"}, **{"auto_approve": "edit", **options}
    )
    assert (work / "link").read_text() == "secret"
    assert (work / "a.txt").read_bytes().startswith("一".encode())


def test_an_allowed_edit_is_not_asked_about_again_when_it_is_written(stage, work):
    asked = []
    writes = [Request("fs/write_text_file", {"path": name, "content": "x"}) for name in "bc"]
    stage.script([ToolCall("write", {"file_path": "b"}, kind="edit", ask=True), *writes, "Ok"])
    handler = lambda request: asked.append(request.paths) or len(asked) == 1  # noqa: E731
    stage.client(cwd=work, file_access=True, on_permission_request=handler).chat("Go")
    assert asked == [("b",), ("c",)]
    assert ((work / "b").exists(), (work / "c").exists()) == (True, False)
