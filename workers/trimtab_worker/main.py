"""Run the jobs of one model until the process is told to stop."""

import logging
import time
from pathlib import Path

from trimtab.errors import StartupError
from trimtab.service.assembly import open_worker
from trimtab.settings import Settings

log = logging.getLogger("trimtab.worker")


def work(settings: Settings, heartbeat: Path | None) -> None:
    """Run jobs for ever, and touch `heartbeat` each second.

    If the engine fails this raises, so that the process ends and can be started again.
    """
    with open_worker(settings) as model:
        log.info("Waiting for jobs")
        while True:
            model.check_alive()
            if heartbeat:
                _touch(heartbeat)
            time.sleep(1)


def _touch(file: Path) -> None:
    try:
        file.touch()
    except OSError as error:
        raise StartupError(f"Cannot write the heartbeat {file}: {error.strerror}.") from error
