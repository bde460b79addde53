import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from iflow_sync import Diff

FILES = st.lists(st.integers(0, 25).map(str), max_size=60)


def diff(old, new):
    return str(Diff("a.py", *("".join(f"{line}\n" for line in file) for file in (old, new))))


def changes(old, new):
    return [line for line in diff(old, new).split("\n")[2:] if line[0] in "+-"]


def patched(old, text):
    new, position = [], 0
    for line in text.split("\n")[2:]:
        if header := re.match(r"@@ -(\d+)(,0 )?", line):
            start = int(header[1]) - (not header[2])
            new, position = new + old[position:start], start
            continue
        if line[0] != "+":
            assert old[position] == line[1:]
            position += 1
        if line[0] != "-":
            new.append(line[1:])
    return new + old[position:]


def test_a_diff_has_the_unified_form():
    assert str(Diff("a.py", None, "x\n")) == "--- a.py\n+++ a.py\n@@ -0,0 +1 @@\n+x"
    assert diff("abcdef", "abcdeF").endswith("\n@@ -3,4 +3,4 @@\n c\n d\n e\n-f\n+F")
    assert diff("ab", "ab") == ""


@settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(FILES, FILES)
def test_a_diff_turns_the_old_file_into_the_new(old, new):
    assert patched(old, diff(old, new)) == new


def test_many_changes_to_a_large_file_are_shown_one_by_one():
    old = [f"line {n}" for n in range(50_000)]
    new = [line + "!" * (n % 10 == 0) for n, line in enumerate(old)]
    assert changes(old, new) == [x for line in old[::10] for x in (f"-{line}", f"+{line}!")]


def test_a_moved_line_is_two_changes():
    old = [f"line {n}" for n in range(50_000)]
    assert changes(old, [*old[1:], old[0]]) == ["-line 0", "+line 0"]


def test_repeated_lines_between_changes_are_kept():
    old = [line for n in range(300) for line in (f"a{n}", "", f"b{n}", f"kept {n}")]
    new = [line.upper() if line[:1] in "ab" else line for line in old]
    assert len(changes(old, new)) == 4 * 300


def test_a_large_file_of_repeated_lines():
    old = [str(n % 150) for n in range(60_000)]
    assert changes(old, [*old[:30_000], "new", *old[30_000:]]) == ["+new"]
    assert patched(old, diff(old, old[::-1])) == old[::-1]
