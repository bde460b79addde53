"""The tables of docs/agents.md, which the tests hold the profiles to."""

from pathlib import Path

AGENTS = ("iflow", "qwen", "claude", "opencode", "gemini", "codex")
PAGE = Path(__file__).parents[1] / "docs" / "agents.md"


def rows(heading):
    """`{name: {agent: cell}}` for the table under a heading. A row may list several names."""
    section = PAGE.read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    lines = [line.strip("| ").split(" | ") for line in section.splitlines() if line[:3] == "| `"]
    return {
        name.strip("`"): dict(zip(AGENTS, cells, strict=True))
        for names, *cells in lines
        for name in names.split(", ")
    }
