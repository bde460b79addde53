"""The package works outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from .real.install import require

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "iflow_sync", folder / "iflow_sync")
    for name in ("setup.cfg", "setup.py", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def test_a_wheel_holds_the_whole_package_and_runs_elsewhere(source, tmp_path):
    pip = sys.executable, "-m", "pip"
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    [wheel] = tmp_path.glob("*.whl")
    files = (path for path in (source / "iflow_sync").rglob("*") if path.is_file())
    expected = {path.relative_to(source).as_posix() for path in files if path.suffix != ".pyc"}
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name
    } == expected
    run(*pip, "install", "--no-deps", "--target", tmp_path / "site", wheel)
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}
    program = "import iflow_sync as i; print(i.__file__, i.query('Hi', agent='demo').ok)"
    output = run(sys.executable, "-c", program, **elsewhere)
    assert output == f"{tmp_path / 'site' / 'iflow_sync' / '__init__.py'} True\n"


@pytest.mark.timeout(300)
def test_a_git_url_installs_the_command_with_the_core_dependencies_alone(source, tmp_path):
    git = require("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *arguments)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    pip = sys.executable, "-m", "pip", "--python", tmp_path / "venv"
    run(*pip, "install", "--no-compile", f"git+{source.as_uri()}")
    command = scripts / "iflow-sync", "chat", "--agent", "demo", "Hello"
    assert "scripted demo" in run(*command, cwd=tmp_path, stdin=subprocess.DEVNULL)
