"""The installed product carries its demo and its queries, and needs nothing from the checkout."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.programs import run

pytestmark = pytest.mark.live

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A new virtual environment's bin folder. The tests share it, as pandas is slow to install."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def wheel(programs, folder):
    run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("pdbaudit-*.whl")
    return built


def git_url(programs, folder):
    """A new repository of the working tree, so that uncommitted changes are tested too."""
    run("git", "init", "--bare", folder)
    git = ("git", f"--git-dir={folder}", f"--work-tree={ROOT}")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, *author, "commit", "--no-gpg-sign", "--message", "Working tree", cwd=ROOT)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_demo_runs_outside_the_checkout(package, programs, tmp_path):
    run(programs / "pip", "uninstall", "--yes", "pdbaudit")
    run(programs / "pip", "install", "--no-compile", package(programs, tmp_path / "package"))

    demo = subprocess.run(
        [programs / "pdbaudit", "leaks", "--demo", "--tag", "daemon.conf", "--format", "csv"],
        cwd=tmp_path,
        env={"PATH": os.defpath, "HOME": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
    )

    assert demo.returncode == 1, demo.stderr
    checks = [row["check"] for row in csv.DictReader(demo.stdout.splitlines())]
    assert checks == ["host-local"] * 9, demo.stderr
    (installed,) = programs.parent.glob("lib/*/site-packages/pdbaudit")
    assert file_names(installed / "queries") == file_names(ROOT / "queries")
    assert file_names(installed / "sample_data") == file_names(ROOT / "sample_data")


def file_names(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
