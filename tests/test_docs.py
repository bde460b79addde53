"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import inspect
import re
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest

import iflow_sync
from iflow_sync.testing import Echo, ScriptedAgent, ToolCall

from .http.recursive_server import RecursiveServer
from .http.servers import AguiServer, ChatServer

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README*.md"), *(ROOT / "docs").rglob("*.md")]
SERVERS = {"recursive": RecursiveServer, "agui": AguiServer, "chat": ChatServer}
NEED_A_CLUSTER = re.compile("import distributed|from celery_tasks")  # test_scaling.py has those
STARTING = ("agent", "remote", "process_start_port", "cwd")


@dataclass
class Invoice:
    total: int


def text(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)
    return [block for block in blocks if not NEED_A_CLUSTER.search(block)]


def pages(chosen):
    names = [page.relative_to(ROOT).as_posix() for page in chosen]
    return pytest.mark.parametrize("page", chosen, ids=names)


@pytest.fixture
def stand_ins(monkeypatch):
    """Check each example's options as they are, then point them at an agent of this test's."""
    parse = iflow_sync._data.options.parse

    def redirected(settings, callbacks):
        protocol = parse(settings, callbacks).protocol
        if re.match(r"ws://127\.0\.0\.1:\d{5}", settings.get("url") or ""):
            return parse(settings, callbacks)  # the example has a scripted agent of its own
        kept = {name: value for name, value in settings.items() if name not in STARTING}
        if protocol == "acp":
            return parse({**kept, "url": agent.url}, callbacks)
        server = stack.enter_context(closing(SERVERS[protocol](Echo())))
        return parse({**kept, **server.options}, callbacks)

    edit = ToolCall("edit", {"file_path": "a.py"}, kind="edit", ask=True)
    typed = {"JSON Schema": '[{"file": "a.py", "line": 3}]'}
    with ExitStack() as stack, ScriptedAgent([edit, "Done."], when=typed) as agent:
        monkeypatch.setattr(iflow_sync._data.options, "parse", redirected)
        monkeypatch.setattr("builtins.input", lambda prompt="": "y")
        yield


@pages([page for page in PAGES if examples(page)])
@pytest.mark.usefixtures("stand_ins")
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        **{name: getattr(iflow_sync, name) for name in iflow_sync.__all__},
        **{name: getattr(iflow_sync.testing, name) for name in iflow_sync.testing.__all__},
        **{"__name__": __name__, "key": "sk-example", "token": "example", "folder": tmp_path},
        **{"prompts": ["One", "Two"], "Invoice": Invoice},
    }
    for example in examples(page):
        if re.match(r"(try|jobs)\b", example):  # goes on from an earlier one, which has closed
            names.update(client=iflow_sync.Client(), pool=iflow_sync.Pool())
        exec(compile(example, str(page), "exec"), names)
    for name, value in list(names.items()):
        if name.startswith("test_"):
            value()
    if app := names.get("app"):
        said = {"id": "1", "role": "user", "content": "Hello"}
        body = {"message": "Hello", "threadId": "t", "runId": "r", "messages": [said]}
        for rule in app.url_map.iter_rules():
            if "POST" in rule.methods:
                with app.test_client().post(rule.rule, json=body) as response:
                    assert b"Done." in response.data


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pages(PAGES)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*\]\([^`\n]*`", "", text(page), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = text(ROOT / "README.md")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if page.name not in listed] == []


def test_the_reference_has_every_public_name():
    reference = text(ROOT / "docs" / "api.md") + text(ROOT / "docs" / "errors.md")
    members = [name for cls in (iflow_sync.Client, iflow_sync.Run) for name in vars(cls)]
    public = [name for name in (*iflow_sync.__all__, *members) if not name.startswith("_")]
    assert [name for name in public if f"`{name}" not in reference] == []


def test_the_reference_has_every_option():
    reference = text(ROOT / "docs" / "api.md")
    options = inspect.signature(iflow_sync.Client).parameters
    assert [name for name in options if f"`{name}`" not in reference] == []
