"""What a reply looks like as a cell's value."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iflow_sync import AgentError, Client, Diff, PlanEntry, Reply, ToolResultMessage
from iflow_sync.notebook import approve, watch
from iflow_sync.testing import Plan, ScriptedAgent, Tokens, ToolCall

from .page import Page

MARKUP = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</pre></code></summary></details></div><style>*{display:none}</style>",
    "![chart](https://example.invalid/a.png)",
    "![chart][1]\n\n[1]: https://example.invalid/a.png",
    "[a](javascript:alert(1)) [b](JAVA&#83;CRIPT:x) <data:text/html,x> [c](/logout) [d](//host)",
    '[a](https://example.invalid/"onmouseover="x "b\\" onclick=\\"x")',
    r"$\href{javascript:alert(1)}{x}$ $$\style{background:url(x)}{x}$$ \\(x\\) \begin{a}\end{a}",
    "&#36;x&#36; &dollar;y&dollar; &lt;b&gt;",
    "```mermaid\ngraph TD\n```",
    "\x1b]8;;https://example.invalid\x07 \x1b[2J \x00",
]


def test_a_code_block_is_copied_as_it_was_written():
    code = "\tname\u3000x\u00a0\U0001f469\u200d\U0001f4bb"
    assert page(Reply(f"```\n{code}\u202e\n```")).inside("pre") == [code + "\\u202e"]


def test_an_approval_that_came_too_late_is_not_shown_as_allowed(monkeypatch, capsys):
    call = ToolCall("shell", kind="execute", allowed="Ran.", denied="No.")
    options = {"permission_mode": "manual", "permission_timeout": 0.01}
    with ScriptedAgent(call) as agent, Client(url=agent.url, **options) as client:
        run = client.send("go")
        monkeypatch.setattr("builtins.input", lambda prompt: run.wait() and "y")
        assert watch(run) == "No."
    shown = capsys.readouterr().out
    assert "timed out" in shown and "Allowed." not in shown


def test_a_yes_that_allowed_nothing_is_not_shown_as_allowed(monkeypatch, capsys):
    call = ToolCall("shell", kind="execute", allowed="Ran.", denied="No.")
    with ScriptedAgent(call) as agent:
        monkeypatch.setattr("builtins.input", lambda prompt: "y")
        with Client(url=agent.url, on_permission_request=lambda r: approve(r) and False) as client:
            assert client.chat("overruled") == "No."
        monkeypatch.setattr("builtins.input", lambda prompt: client.abort() or "y")
        with Client(url=agent.url, on_permission_request=approve) as client:
            reply = client.chat("stopped meanwhile")
    assert reply.status == "cancelled" and "Ran." not in reply
    shown = capsys.readouterr().out
    assert shown.count("You said yes.") == shown.count("Not allowed") == 1
    assert "Allowed." not in shown


def page(reply):
    return Page(reply._repr_mimebundle_()["text/html"])


def edit(old, new, id="1"):
    return ToolResultMessage(id, "edit", content=(Diff("a.py", old, new),))


def test_a_reply_shows_its_markdown_plan_calls_diffs_and_usage():
    turn = [
        Plan([("Look", "completed"), "Leap"]),
        ToolCall("edit_file", {"path": "a.py"}, diff=("a.py", "same\nold\n", "same\nnew\n")),
        ToolCall("shell", {"command": "make"}, ask=True),
        "It is **done**: see [the docs](https://example.invalid/a?b=1&c=2).\n\n| a |\n|-|\n| 7 |",
        Tokens(1200, 34, cost=0.5),
    ]
    with ScriptedAgent(turn) as agent, Client(url=agent.url) as client:
        shown = page(client.chat("Go"))
    assert shown.inside("strong") == ["done"]
    assert shown.inside("td") == ["7"]
    assert [a["href"] for tag, a in shown.elements if tag == "a"] == [
        "https://example.invalid/a?b=1&c=2"
    ]
    assert "☑ Look☐ Leap" in shown.text
    assert "".join(shown.inside("summary")) == "✓ edit_file ⊘ shell make (denied)"
    assert (shown.inside("del"), shown.inside("ins")) == (["-old"], ["+new"])
    assert "1 denied · 1,200 tokens in, 34 out, $0.5000" in shown.text
    shown.assert_inert()


def everywhere(words):
    content = words, Diff(words, words, words + "\n+")
    call = ToolResultMessage(words, words, words + "!", words, words, {words: words}, content)
    plan = (PlanEntry(words, words),)
    return Reply(words, tool_calls=(call,), plan=plan, error=AgentError(words))


@pytest.mark.parametrize("words", MARKUP)
def test_every_field_stays_text(words):
    bundle = everywhere(words)._repr_mimebundle_()
    assert set(bundle) == {"text/plain", "text/html"}
    Page(bundle["text/html"]).assert_inert()
    assert not {"\x1b", "\x00"} & set("".join(bundle.values()))


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*MARKUP, *"`*_[]()<>|-#$\\\n ", "\n\n", "```", "1. "])))
def test_mixed_markup_stays_text(pieces):
    page(everywhere("".join(pieces))).assert_inert()


def test_html_and_prices_read_as_they_were_written():
    assert page(Reply("<b>From $5 to $9</b>")).text.strip() == "<b>From $5 to $9</b>"


def test_typed_output_is_not_read_as_markdown():
    data = '{"a": "*b*"}'
    shown = page(Reply(f"I **looked**.\n\n{data}", final=data, value={"a": "*b*"}))
    assert (shown.inside("strong"), shown.inside("pre")) == (["looked"], [data])


def test_a_huge_answer_shows_both_ends_and_counts_the_rest():
    bundle = Reply("First" + "x" * 5_000_000 + "Last")._repr_mimebundle_()
    for text in Page(bundle["text/html"]).text, bundle["text/plain"]:
        assert text.startswith("First") and text.endswith("Last")
        assert f"{5_000_000 - text.count('x'):,} characters are not shown" in text
        assert len(text) < 50_000


@pytest.mark.parametrize(
    "markdown",
    [
        ("|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250 + "\n") * 25,
        f"[a]: https://example.invalid/{'a' * 10_000}\n\n" + "[a] " * 7_000,
        ">" * 20_000,  # shown in full, at four characters each
    ],
    ids=["padded tables", "references", "nesting"],
)
def test_a_little_markdown_cannot_make_a_huge_page(markdown):
    assert len(Reply(markdown)._repr_mimebundle_()["text/html"]) < 100_000


def test_thousands_of_calls_are_counted_and_bounded():
    calls = [edit("", "line\n" * 1_000, str(number)) for number in range(5_000)]
    calls.append(ToolResultMessage("last", "shell", status="failed"))
    html = Reply("Done", tool_calls=tuple(calls))._repr_mimebundle_()["text/html"]
    assert Page(html).inside("summary")[0] == "5,001 tool calls, 1 failed"
    assert len(html) < 200_000


def test_small_changes_to_a_large_file_are_found():
    lines = "".join(f"line {number}\n" for number in range(50_000))
    shown = page(Reply(tool_calls=(edit(lines + "old\n", "new\n" + lines),)))
    assert (shown.inside("del"), shown.inside("ins")) == (["-old"], ["+new"])


def test_a_diff_that_is_slow_to_find_is_cut_short():
    old = "".join(f"same {number}\nold {number}\n" for number in range(50_000))
    shown = page(Reply(tool_calls=(edit(old, old.replace("old", "new")),)))
    assert shown.inside("del")[0] == "-old 0"
    assert "more lines" in shown.text and len(shown.text) < 10_000


def test_without_the_extra_a_reply_is_plain_text():
    program = (
        "import sys; sys.modules.update(markdown_it=None, IPython=None); import iflow_sync;"
        "print(iflow_sync.Reply('**Hi**')._repr_mimebundle_())"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == "{'text/plain': '**Hi**'}\n"


@pytest.mark.parametrize(
    "markdown",
    [
        *("".join("  " * n + "- a\n" for n in range(depth)) + "\nKept" for depth in (10, 11, 30)),
        *(">" * depth + " - Kept" for depth in range(17, 24)),
        "| Type | Note |\n|-|-|\n| `float | None` | Kept |",
        "> Type | Note\n> -|-\n> a | b | Kept",
        "```sh Kept\nls\n```",
        '[a](https://example.invalid "Kept")',
    ],
)
def test_no_text_vanishes(markdown):
    assert "Kept" in Reply(markdown)._repr_mimebundle_()["text/html"]


def test_a_table_whose_rows_fit_is_a_table():
    markdown = "Types:\nType | Note\n-|-\n| `float \\| None` | a |\n| b |"
    assert "<td><code>float | None" in Reply(markdown)._repr_mimebundle_()["text/html"]
