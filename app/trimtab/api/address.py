"""Check where the server may listen. This loads no torch, so that a mistake is reported at once."""

import ipaddress
import socket
from contextlib import closing

from trimtab.errors import StartupError
from trimtab.settings import Settings
from trimtab.store.database import open_database
from trimtab.store.keys import KeyStore


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_address(settings: Settings, host: str, port: int) -> None:
    """Raise `StartupError` if the address cannot be bound, or is not loopback while no key exists."""
    if not is_loopback(host):
        with closing(open_database(settings.database_url, settings.data_dir)) as database:
            if not KeyStore(database).all():
                raise StartupError(
                    f"Until a key exists Trimtab listens on loopback only, not on {host}. "
                    "Make one with: trimtab keys create NAME --scope manage"
                )
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise StartupError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try another --host or --port."
        ) from error
