"""A git repository for a test, and programs that stand in for others on PATH."""

import os
import shutil
import subprocess

import pytest

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


class Repository:
    def __init__(self, folder, files=None):
        """With `files`, it is a new repository that has them on production, and is on a branch."""
        self.folder = folder
        if files is not None:
            self.write(files)
            self.git("init", "--initial-branch=production")
            self.commit()
            self.git("switch", "--create", "topic")

    def git(self, *arguments):
        settings = "user.name=Test", "user.email=test@example.com", "protocol.file.allow=always"
        command = ["git", *(word for each in settings for word in ("-c", each)), *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def write(self, files):
        """A text of `-> TARGET` makes a symbolic link, and None removes the file."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if text and text.startswith("-> "):
                path.symlink_to(text.removeprefix("-> "))
            elif text is not None:
                path.write_text(text, encoding="utf-8")

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=A change")

    def clone(self, folder, *options):
        self.git("clone", *options, self.folder.as_uri(), folder)
        return Repository(folder)


def put_on_path(monkeypatch, folder, **scripts):
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
