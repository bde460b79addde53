"""A text file reaches the agent as the same text however it was saved, or is refused by name."""

import pytest

from iflow_sync import query
from iflow_sync.testing import ScriptedAgent

TEXT = "# 笔记\n\nCafé\xa03.5% 👩\u200d🔬 \n \n\x1b[32mend"


def attached(path):
    with ScriptedAgent("Seen") as agent:
        query("Look", files=path, url=agent.url)
    return agent.wait_for("session/prompt")["params"]["prompt"][1]["resource"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_only_the_bom_and_line_ends_are_changed(tmp_path, encoding, line_end):
    path = tmp_path / "周报 #1 (100%).TXT"
    path.write_text(TEXT, encoding=encoding, newline=line_end)
    resource = attached(path)
    assert (resource["text"], resource["uri"]) == (TEXT, path.as_uri())


def test_an_empty_file_is_empty_text(tmp_path):
    (path := tmp_path / "empty").touch()
    assert attached(path)["text"] == ""


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_what_windows_saves_in_other_encodings_is_refused(tmp_path, encoding):
    (path := tmp_path / "a.csv").write_text("Café", encoding=encoding)
    with pytest.raises(ValueError, match=r"a\.csv is not UTF-8"):
        attached(path)
