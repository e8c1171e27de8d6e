"""A new environment that borrows this one's libraries, and has no Trimtab until a test installs it."""

import os
import subprocess
import sys
import sysconfig

from tests.processes import run


def enter_new_environment(home, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    next(home.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = home / "bin/pip"
    pip.write_text(f'#!/bin/sh\nexec "{home}/bin/python" -m pip "$@"\n')
    pip.chmod(0o755)
    monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONPATH", raising=False)


def is_installed_in(home):
    return run("python", "-c", "import trimtab; print(trimtab.__file__)").stdout.startswith(str(home))
