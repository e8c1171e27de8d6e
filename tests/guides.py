"""Run a guide's commands, from top to bottom in one shell."""

import os
import re
from pathlib import Path

from tests.processes import TRIMTAB, run

GUIDES = Path(__file__).parents[1] / "docs/guides"


def follow(guide, client, data_dir, monkeypatch):
    """What they print, when `client`'s server stands for the one at the usual address."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (GUIDES / f"{guide}.md").read_text("utf-8"), re.M | re.S)
    monkeypatch.setenv("PATH", f"{TRIMTAB.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    script = "".join(blocks).replace("http://127.0.0.1:8000", url := str(client.base_url))
    result = run("bash", "-euo", "pipefail", "-c", script, data_dir=data_dir, url=url)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
