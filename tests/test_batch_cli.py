"""`iflow-sync batch`, as a subprocess."""

import json
import subprocess
import sys

import pytest

from iflow_sync.testing import Fail, ScriptedAgent, ToolCall


@pytest.fixture
def agent():
    when = {"fail": Fail("No"), "key": Fail("Invalid API key")}
    with ScriptedAgent(when={**when, "make": ToolCall("shell", denied="Did not.")}) as agent:
        yield agent


@pytest.fixture
def batch(agent, tmp_path):
    def run(content, *flags, name="提示.txt"):
        data = content if isinstance(content, bytes) else content.encode()
        if name != "-":
            (tmp_path / name).write_bytes(data)
        command = [sys.executable, "-m", "iflow_sync", "batch", name, "--url", agent.url, *flags]
        result = subprocess.run(command, input=data, capture_output=True, cwd=tmp_path)
        lines = list(map(json.loads, result.stdout.splitlines()))
        return result.returncode, lines, result.stderr.decode(errors="replace")

    return run


@pytest.mark.parametrize("name", ["提示.txt", "-"])
def test_each_line_is_a_prompt_however_the_file_was_saved(batch, name):
    code, lines, stderr = batch("\ufeff你好\r\n\r\n  \r\na\u2028b\r\n{c} d", name=name)
    expected = [(1, "你好"), (4, "a\u2028b"), (5, "{c} d")]
    assert [(line["line"], line["text"]) for line in lines] == expected
    assert [(line["line"], line["prompt"]) for line in lines] == expected
    assert (code, stderr) == (0, "")


def test_json_lines_carry_files_and_ids_and_a_checkpoint_skips_the_finished(batch, agent, tmp_path):
    (tmp_path / "说明.txt").write_text("内容", encoding="utf-8")
    jobs = [
        {"prompt": "a\nb", "files": ["说明.txt"], "id": 7},
        {"prompt": "fail"},
        {"prompt": "c", "files": "gone.txt"},
    ]
    for _ in range(2):
        code, lines, stderr = batch("\n".join(map(json.dumps, jobs)), "--checkpoint", "run", "-j1")
        assert [line["ok"] for line in lines] == [True, False, False]
        assert (code, lines[0]["id"], lines[1]["error"]["name"]) == (10, 7, "AgentError")
        assert "2 of 3 jobs failed. The first is on line 2" in stderr
    assert agent.prompts[1:] == ["fail", "fail"]
    assert "内容" in str(agent.received)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a\n你好".encode("gbk"), "not UTF-8"),
        ("a".encode("utf-16-le"), "not UTF-8"),
        ("\n", "no prompts"),
        ('{"prompt": "a"}\n{"prompt": ', "line 2: this is not JSON"),
        ('{"prompt": "a", "file": "b"}', "'file' is not one of the keys"),
        ('{"prompt": "a", "files": [1]}', "list of paths"),
        ('{"question": "a"}', "--format text"),
    ],
)
def test_a_bad_file_is_refused_before_any_job(batch, agent, content, words):
    code, lines, stderr = batch(content)
    assert (code, lines, agent.prompts) == (2, [], [])
    assert words in stderr


def test_an_id_comes_back_exactly(batch):
    ids = [2**70 + 1, {"row": -(2**70) - 1}, 1.5]
    lines = batch("\n".join(json.dumps({"prompt": "a", "id": id}) for id in ids))[1]
    assert [line["id"] for line in lines] == ids


def test_format_text_sends_json_as_it_is(batch):
    assert batch('{"question": "a"}', "--format", "text")[1][0]["text"] == '{"question": "a"}'


def test_a_request_is_denied_with_the_flag_that_would_allow_it(batch):
    code, (line,), stderr = batch("make")
    assert (code, line["text"], len(line["denied"])) == (0, "Did not.", 1)
    assert "--auto-approve shell" in stderr


def test_a_bad_key_stops_the_batch_with_its_own_code(batch, agent):
    code, lines, _ = batch("a\nkey\nb", "-j1")
    assert (code, [line["text"] for line in lines], agent.prompts) == (5, ["a"], ["a", "key"])
