"""The shell scripts that run on the remote side.

The command line there is always `LOADER`. It prints an empty line, to show that it runs, and reads
the real script as the first line of stdin. So keys, prompts and paths appear in no process list and
pass through no login shell. `read` takes one byte at a time, which leaves the rest to the agent.

A *question* is a script that prints fields, each ended by NUL, for a shell that runs `ANSWERER`.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping

from .profile import Launch

LOADER = 'echo; IFS= read -r _script && eval "$_script"'
NO_PROGRAM = "iflow_sync: no such program"
NO_FOLDER = "iflow_sync: no such folder"
ANSWER_IS = "iflow_sync: the answer is "

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# The agent's stdin goes through `cat`, whose end shows that the client has gone, even if the agent
# ignores that. If the agent has stopped reading, `cat` is stuck, and the end of sshd shows it.
# The tree is what carries the mark (on Linux) or descends from this shell.
_SUPERVISOR = """
_members() {
    grep -ls "$_mark" /proc/[0-9]*/environ | cut -d/ -f3;
    ps -A -o pid= -o ppid= | awk -v root="$1" '
        { parent[$1] = $2 }
        END { for (pid in parent) {
            for (up = pid; up > 1 && up != root; up = parent[up]) {}
            if (up == root) print pid
        } }';
};
_finish() {
    _status=$?;
    trap '' HUP INT PIPE TERM;
    exec >/dev/null 2>&1;
    _tree=$(_members "${_agent:-none}" | sort -u);
    kill -s TERM $_tree $_relay $_watcher;
    kill -s TERM -- -$$;
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        _left=;
        for _pid in $_tree; do kill -0 $_pid && _left="$_left $_pid"; done;
        _tree=$_left;
        [ -n "$_tree" ] || break;
        sleep 0.1;
    done;
    kill -s KILL $_tree $(_members "${_agent:-none}");
    rm -rf -- "$_scratch";
    exit $_status;
};
_agent= _relay= _watcher=;
mkdir -m 700 -- "$_scratch" || exit;
trap _finish EXIT;
trap 'exit 143' HUP INT PIPE TERM;
(umask 077 && _write_files && mkfifo "$_scratch/.stdin") || exit;
exec 3<&0;
echo;
_launch <"$_scratch/.stdin" 3<&- & _agent=$!;
{ cat <&3 >"$_scratch/.stdin"; sleep 0.25; kill $$; } >/dev/null 2>&1 & _relay=$!;
{ kill -0 $PPID && { while kill -0 $PPID; do sleep 2; done; kill $$; }; } >/dev/null 2>&1 &
_watcher=$!;
wait $_agent
"""
_CLEAR_ENVIRONMENT = """
for _name in $(env | sed -n 's/^\\([A-Za-z][A-Za-z0-9_]*\\)=.*/\\1/p'); do
    case $_name in PATH|HOME) ;; *) command unset $_name 2>/dev/null;; esac;
done
"""
# Neither `realpath` nor `readlink -f` takes a missing path on every system. A link in /proc differs
# by process, and `[ -L ]` is blind in a path that is longer than the system's limit.
_REAL_PATH = r"""
LC_ALL=C;
_real() {
    _done= _rest=$1/ _links=0;
    while [ -n "$_rest" ]; do
        _part=${_rest%%/*}; _rest=${_rest#*/};
        case $_part in ''|.) continue;; ..) _done=${_done%/*}; continue;; esac;
        _next=$_done/$_part;
        [ ${#_next} -lt 1024 ] || exit;
        [ -L "$_next" ] || { _done=$_next; continue; };
        case $_next in /proc/*) exit 1;; esac;
        [ $((_links += 1)) -le 40 ] && _target=$(readlink -n "$_next" && echo /) || exit;
        case $_target in /*) _done=;; esac;
        _rest=$_target$_rest;
    done;
    printf '%s\0' "$_done/";
}
"""
_SHOW_FILES = r"""
_show() {
    for _file; do
        [ -f "$_file" ] && [ -r "$_file" ] || continue;
        printf '%s\0' "$_file"; tr -d '\000' <"$_file" || exit; printf '\0';
    done;
}
"""
_DEFINE_NEWLINE = "_newline=$(printf '\\nx'); _newline=${_newline%x}"
ANSWERER = f'{_DEFINE_NEWLINE}; while IFS= read -r _line; do eval "$_line"; done'.encode()


def ask(question: str) -> bytes:
    """The answer is one line of hex. It ends in a full stop if the question succeeded."""
    return (
        f"printf '\\n%s' {_quote(ANSWER_IS)}; "
        f"( {question} && printf . ) </dev/null | od -An -v -tx1 | tr -d ' \\n'; echo"
    ).encode()


def folder_question(cwd: str) -> str:
    """The absolute path of a folder."""
    below_home = cwd == "~" or cwd.startswith("~/")
    path = f'"$HOME"{_quote(cwd[1:])}' if below_home else _quote(f"./{cwd}")
    return f"cd -P -- {path} && printf '%s\\0' \"$PWD\""


def real_paths_question(paths: Iterable[str], scratch: str) -> str:
    """Each path with its links followed. `scratch` proves that this is the agent's machine."""
    calls = (f"_real {_quote(path)}" for path in paths)
    return f"{_flatten(_REAL_PATH)}; " + " && ".join((f"[ -d {_quote(scratch)} ]", *calls))


def program_question(name: str) -> str:
    """A program's name and path, if it is on PATH."""
    return f"if _path=$(command -v {name}); then printf '%s\\0' {name} \"$_path\"; fi"


def files_question(folder: str, patterns: Iterable[str]) -> str:
    """The path and text of each file that matches. `folder` is in the shell's own words."""
    hidden_too = {form for glob in patterns for form in (glob, glob.replace("/*", "/.*"))}
    words = " ".join(f'"{folder}"/{glob}' for glob in sorted(hidden_too))
    return f"{_flatten(_SHOW_FILES)}; _show {words}"


def project_files_question(cwd: str, patterns: Iterable[str]) -> str:
    """The same for `cwd` and every folder above it but the home, with and without links."""
    return (
        f'for _folder in {_quote(cwd)} "$(cd -- {_quote(cwd)} && pwd -P)"; do while :; do '
        f'[ "${{_folder:-/}}" = "$HOME" ] || {{ {files_question("$_folder", patterns)}; }}; '
        '[ -n "$_folder" ] || break; _folder=${_folder%/*}; done; done'
    )


def environment_steps(env: Mapping[str, str | None], *, inherit_env: bool) -> list[str]:
    clearing = [] if inherit_env else [_flatten(_CLEAR_ENVIRONMENT)]
    return [*clearing, *(_set(name, value) for name, value in env.items())]


def agent_script(launch: Launch, cwd: str, scratch: str, mark: str, *, inherit_env: bool) -> bytes:
    """Runs an agent. When it or stdin ends, ends its tree and removes `scratch`."""
    files = [":"]
    for name, text in launch.files.items():
        path = f"{scratch}/{name}"
        files.append(f"mkdir -p {_quote(posixpath.dirname(path))}")
        files.append(f"printf %s {_quote(text)} >{_quote(path)}")
    program = _quote(launch.command[0])
    steps = [
        *environment_steps({**launch.env, mark: "1"}, inherit_env=inherit_env),
        *(_enter(_quote(folder)) for folder in (cwd, launch.cwd) if folder),
        f"command -v -- {program} >/dev/null || {_fail(NO_PROGRAM, 127)}",
        f"exec {' '.join(map(_quote, launch.command))}",
    ]
    return _one_line(
        f"_scratch={_quote(scratch)} _mark={mark}",
        f"_write_files() {{ {' && '.join(files)}; }}",
        f"_launch() {{ {'; '.join(steps)}; }}",
        _flatten(_SUPERVISOR),
    )


def _set(name: str, value: str | None) -> str:
    if not _VARIABLE.fullmatch(name):
        raise ValueError(f"A remote shell cannot set the variable {name!r}. Leave it out of env=.")
    return f"unset {name}" if value is None else f"export {name}={_quote(value)}"


def _enter(quoted_path: str) -> str:
    return f"cd -- {quoted_path} || {_fail(NO_FOLDER, 1)}"


def _fail(message: str, status: int) -> str:
    return f"{{ echo {_quote(message)} >&2; exit {status}; }}"


def _quote(text: str) -> str:
    if "\0" in text:
        raise ValueError("A NUL character cannot be passed to a remote agent. Remove it.")
    return shlex.quote(text).replace("\n", "'\"$_newline\"'")


def _flatten(script: str) -> str:
    return " ".join(script.split())


def _one_line(*commands: str) -> bytes:
    return "; ".join((_DEFINE_NEWLINE, *commands)).encode()
