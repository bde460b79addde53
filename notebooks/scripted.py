"""The offline agents of these notebooks. None has a model: each plays the script written here.

Each function returns a command for `Client(agent=...)`.
"""

import json
import re
import subprocess
import sys

from iflow_sync.testing import CallTool, Delay, Plan, ScriptedAgent, Thought, ToolCall


def quick_start():
    search = ToolCall(
        "search",
        {"pattern": "^def ", "path": "scripted.py"},
        kind="search",
        title="Find the functions in scripted.py",
        output="\n".join(
            f"def {function.__name__}" for function in (quick_start, rentals, bug_fix, reviews)
        ),
    )
    tasks = "Find the functions", "Sum them up"
    return ScriptedAgent(
        "I am a scripted agent, and my script has no answer to that. A real agent would.",
        when={
            "generator": (
                "A **generator** makes its values one at a time, as they are asked for, so it "
                "needs no room for all of them.\n\n"
                "```python\nsquares = (n * n for n in range(10**9))  # instant\n"
                "next(squares)  # 0\n```"
            ),
            "catch": "You can walk through one only **once**. After that it is empty.",
            "scripted.py": [
                Thought("The function names should tell me."),
                _plan(tasks, done=0),
                Delay(0.4),
                search,
                _plan(tasks, done=1),
                *_typed(
                    "It holds one offline agent for each notebook:\n\n"
                    "| Function | Its script |\n|---|---|\n"
                    "| `quick_start` | Gives this very answer |\n"
                    "| `rentals` | Calls your Python tools |\n"
                    "| `bug_fix` | Plans an edit, and asks before making it |\n"
                    "| `reviews` | Labels a batch of reviews |\n"
                ),
                _plan(tasks, done=2),
            ],
            "haiku": _typed(
                "No loop to await,  \nthe cell just waits its own turn;  \nwords arrive."
            ),
        },
    ).command


def rentals():
    findings = {
        "headline": "Rain takes away about 40% of a day's rentals",
        "busiest_day": "Sat",
        "dry_day_rentals": 384,
        "wet_day_rentals": 231,
    }
    return ScriptedAgent(
        [
            CallTool("describe_table", {}),
            CallTool("mean_rentals", {"by": "weekday"}),
            CallTool("mean_rentals", {"by": "weather"}),
            json.dumps(findings, indent=2),
        ]
    ).command


def bug_fix(folder):
    file = folder / "stats.py"
    before = file.read_text()
    after = before.replace(
        "    return ordered[middle]\n",
        "    if len(ordered) % 2:\n        return ordered[middle]\n"
        "    return (ordered[middle - 1] + ordered[middle]) / 2\n",
    )
    tasks = "Read stats.py", "Average the two middle values", "Run the test"

    def save():
        file.write_text(after)
        return "Saved."

    def run_test():
        command = [sys.executable, file.name]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

    check = ToolCall(
        "run_command",
        {"command": "python stats.py"},
        title="Run the test",
        kind="execute",
        output=run_test,
        allowed=[_plan(tasks, done=3), "I fixed `median`, and ran its test."],
        denied="I fixed `median`. I was not allowed to run the test, so the fix is untested.",
    )
    edit = ToolCall(
        "edit_file",
        {"path": file.name},
        kind="edit",
        title="Fix the median in stats.py",
        diff=(file.name, before, after),
        output=save,
        allowed=[_plan(tasks, done=2), check],
        denied="I was not allowed to edit `stats.py`, so it is as it was.",
    )
    read = ToolCall("read_file", {"path": file.name}, kind="read", title=file.name, output=before)
    explanation = (
        "With an even number of values, `median` returns the upper of the middle two. "
        "It should return their **mean**. I have changed nothing yet."
    )
    return ScriptedAgent(
        [read, Plan([(tasks[0], "completed"), *tasks[1:]]), *_typed(explanation)],
        [_plan(tasks, done=1), edit],
    ).command


def reviews():
    labels = {
        "two days early": ("delivery", "positive"),
        "hinge snapped": ("quality", "negative"),
        "Half the price": ("price", "positive"),
        "in the rain": ("delivery", "negative"),
        "like new": ("quality", "positive"),
        "on hold": ("support", "negative"),
        "within the hour": ("support", "positive"),
        "paint flaked": ("quality", "negative"),
    }
    return ScriptedAgent(
        "My script has no label for that review.",
        when={
            words: [Delay(0.3), json.dumps({"topic": topic, "sentiment": sentiment})]
            for words, (topic, sentiment) in labels.items()
        },
    ).command


def _plan(tasks, done):
    statuses = ["completed"] * done + ["in_progress"] + ["pending"] * len(tasks)
    return Plan(zip(tasks, statuses, strict=False))


def _typed(text):
    """The text a word at a time, at about a model's pace."""
    return [step for word in re.findall(r"\S+\s*", text) for step in (word, Delay(0.02))]
