"""A copy of a policy recipe, and `effectgate policy` run in its folder."""

import json
import os
import shutil

from typer.testing import CliRunner

from effectgate.cli import app
from tests import ROOT
from tests.support.programs import program

RECIPES = ROOT / "examples" / "policies"


class Desk:
    """Commands run in this process, which saves a second or two of imports each."""

    def __init__(self, folder, monkeypatch, recipe=None):
        self.folder = folder
        if recipe is not None:
            shutil.copytree(RECIPES / recipe, folder, dirs_exist_ok=True)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("PATH", str(program("opa").parent), prepend=os.pathsep)

    def run(self, *arguments):
        return CliRunner().invoke(app, ["policy", *map(str, arguments)], catch_exceptions=False)

    def data(self, *arguments):
        result = self.run(*arguments, "--json")
        assert result.exit_code in (0, 1), result.output
        return json.loads(result.stdout)

    def refusal(self, *arguments):
        """The message of a command that could try nothing."""
        result = self.run(*arguments)
        assert (result.exit_code, result.stdout) == (2, ""), result.output
        return result.stderr

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))
