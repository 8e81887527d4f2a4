"""A git repository on the branch `main`, with one empty commit."""

import os
import subprocess

from tests.support.programs import program


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--initial-branch=main")
        self.git("config", "user.name", "Coding agent")
        self.git("config", "user.email", "agent@example.com")
        self.git("commit", "--allow-empty", "--message=Start")

    def git(self, *arguments):
        env = {"PATH": os.environ["PATH"]}
        argv = [program("git"), *arguments]
        return subprocess.check_output(argv, cwd=self.folder, env=env, text=True)

    @property
    def subjects(self):
        return self.git("log", "--reverse", "--format=%s").splitlines()

    def edit(self, text):
        (self.folder / "notes.txt").write_text(text)

    def after_each_commit(self, command):
        hook = self.folder / ".git" / "hooks" / "post-commit"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\n{command}\n")
        hook.chmod(0o755)
