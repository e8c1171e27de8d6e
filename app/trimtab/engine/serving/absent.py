"""The served model of a process that has none."""

from typing import NoReturn

from trimtab.engine.writer import Load, Status
from trimtab.errors import CannotWrite


class NoModel:
    """A `Inspector` and a `Writer` that refuses all work, and says which setting would allow it."""

    context = max_batch = 0

    def __init__(self, device: str, precision: str) -> None:
        self.status = Status(device, precision, "torch", Load(0, 0, 0))

    def check_alive(self) -> None:
        """There is nothing that could fail."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise CannotWrite(
            "This needs a model that writes, and with TRIMTAB_MODEL=none the server only detects. "
            "To generate, steer or audit, set TRIMTAB_MODEL to a GPT-2 or a Llama. To guard another "
            "server's model, name a policy that has an upstream_model, under /v1."
        )

    @property
    def model(self) -> NoReturn:
        self._refuse()

    run = compute = check_room = longest_text = generate = _refuse
