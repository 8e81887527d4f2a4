"""The package works by itself: outside the checkout, with only what it declares, and no `opa`."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import venv

import pytest
from packaging.requirements import Requirement

from tests import ROOT
from tests.support.programs import program


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository(folder):
    """What a commit of the checkout would hold, so that a needed file cannot be ignored unseen."""
    git = program("git")
    names = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    someone = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ["init"], ["add", "--all"], [*someone, "commit", "--message", "test"]:
        run(git, *command, cwd=folder, env=env)
    return f"git+{folder.as_uri()}"


def required_by(name, extras=(), found=None):
    """The installed distributions that pip would bring in for `name`."""
    found = {} if found is None else found
    for each in map(Requirement, importlib.metadata.requires(name) or ()):
        wanted = each.marker is None or any(
            each.marker.evaluate({"extra": extra}) for extra in ("", *extras)
        )
        key = (each.name, frozenset(each.extras))
        if wanted and key not in found:
            found[key] = importlib.metadata.distribution(each.name)
            required_by(each.name, each.extras, found)
    return found


def link_dependencies(site_packages):
    """They are linked from this environment, as tests download nothing."""
    for distribution in required_by("effectgate").values():
        for file in distribution.files:
            link = site_packages / file
            if file.parts[0] != ".." and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.locate())


@pytest.mark.timeout(300)
def test_demo_and_a_drill_pass_from_a_wheel_built_from_a_git_url(tmp_path):
    home, wheels, work = tmp_path / "environment", tmp_path / "wheels", tmp_path / "my work"
    pip, offline = (sys.executable, "-m", "pip"), ("--no-index", "--no-deps", "--no-cache-dir")
    url = repository(tmp_path / "repository")
    run(*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", wheels, url)
    venv.create(home, symlinks=True)
    link_dependencies(next(home.glob("lib/*/site-packages")))
    run(*pip, "--python", home / "bin/python", "install", *offline, *wheels.iterdir())
    work.mkdir()
    alone = {"cwd": work, "env": {"PATH": str(home / "bin")}}

    assert str(home) in run("python", "-c", "import effectgate; print(effectgate)", **alone)
    assert "outcome_verified" in run("effectgate", "demo", **alone)
    assert "pass" in run("effectgate", "drill", "run", "lost-response-after-apply", **alone)
