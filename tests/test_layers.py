"""Imports point down, and a program loads only what it uses."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import iflow_sync

PACKAGE = Path(iflow_sync.__file__).parent
# From the bottom up. Those that share a line do not import each other.
LAYERS = """
_base
_transports _schemas
_data
_turns _dialogue
_tools
_agents _keywords
_backends
_conversation
_run
_client _slots
_batch
_pool
testing web notebook
_cli
__main__
""".split("\n")  # noqa: SIM905
HEIGHTS = {name: height for height, line in enumerate(LAYERS) for name in line.split()}
# `Reply` renders itself in a notebook with no import by the user.
EXCEPTIONS = {("_data/reply.py", "notebook")}


def runtime_nodes(node):
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        children = node.orelse
    else:
        children = ast.iter_child_nodes(node)
    for child in children:
        yield child
        yield from runtime_nodes(child)


def imports(path):
    """The full names of what a file imports, in functions too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in runtime_nodes(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down():
    upward = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        file = path.relative_to(PACKAGE)
        own = file.parts[0].removesuffix(".py")
        for name in imports(path):
            if name.startswith("iflow_sync.") and (other := name.split(".")[1]) != "__version__":
                height = HEIGHTS.get(other, HEIGHTS["_pool"])  # a public name
                if other != own and height >= HEIGHTS[own]:
                    upward.add((file.as_posix(), other))
    assert upward == EXCEPTIONS


def test_nothing_imports_asyncio():
    names = {name.partition(".")[0] for path in PACKAGE.rglob("*.py") for name in imports(path)}
    assert "asyncio" not in names


def test_importing_the_package_loads_no_heavy_library():
    program = "import sys, iflow_sync; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = "requests cattrs psutil websocket jsonschema msgspec tqdm ssl"
    assert set(heavy.split()).isdisjoint(loaded)
