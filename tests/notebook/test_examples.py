"""The notebooks in `notebooks/` run as they are."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

from .kernel import PATIENCE, Kernel, addresses

FOLDER = Path(__file__).parents[2] / "notebooks"
LAST_WORDS = {
    "1-quick-start.ipynb": "words arrive.",
    "2-dataframe.ipynb": "image/png",
    "3-approvals-and-plans.ipynb": "Denied: ['edit_file']",
    "4-batch.ipynb": "paint flaked",
}

pytestmark = pytest.mark.usefixtures("own_jupyter")


def read(name):
    return nbformat.read(FOLDER / name, as_version=4)


def code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.ipynb")))
def test_a_notebook_runs_offline(name):
    notebook = read(name)
    assert "scripted agent" in notebook.cells[0].source
    assert len(re.findall(r"scripted\.\w+\(", "".join(c.source for c in code(notebook)))) == 1
    assert not re.search(r"/(tmp|home|Users|work|root)/", nbformat.writes(notebook))
    with TemporaryDirectory() as sockets:
        NotebookClient(
            notebook,
            config=Config(KernelManager=addresses(sockets)),
            timeout=PATIENCE,
            iopub_timeout=PATIENCE,
            resources={"metadata": {"path": FOLDER}},
        ).execute()
    outputs = str([cell.outputs for cell in code(notebook)]).replace("\\'", "'")
    assert LAST_WORDS[name] in outputs
    assert "Failed:" not in outputs and "has no answer" not in outputs


def test_the_bug_is_fixed_once_both_steps_are_approved():
    kernel = Kernel(FOLDER)
    try:
        sources = [cell.source for cell in code(read("3-approvals-and-plans.ipynb"))]
        cells = [kernel.run(source, typed=["y", "y"]) for source in sources]
    finally:
        kernel.close()
    assert {cell.status for cell in cells} == {"ok"}
    assert "Test passed." in "".join(cell.html for cell in cells)
