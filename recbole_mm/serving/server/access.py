"""Where the service listens, and the token that it then needs."""

import ipaddress
import os
import re
from dataclasses import dataclass

from dataset_converters.errors import InputError

TOKEN_VARIABLE = "RECBOLE_MM_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,}")  # what a header can carry, and too long to guess
_MAKE_TOKEN = 'python -c "import secrets; print(secrets.token_urlsafe())"'


@dataclass(frozen=True)
class Address:
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    @classmethod
    def parse(cls, host: str, port: int) -> "Address":
        """No name is looked up, so whether an address is local never depends on DNS."""
        if not 0 <= port <= 65535:
            raise InputError(f"--port must be from 0 to 65535, not {port}.")
        try:
            return cls(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host), port)
        except ValueError:
            raise InputError(f"--host must be an IP address, such as 127.0.0.1 or 0.0.0.0, not {host!r}.") from None

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if self.ip.version == 6 else f"{self.ip}:{self.port}"


def token_for(address: Address) -> str | None:
    """The token that requests must bring. Only a loopback address may go without."""
    token = os.environ.get(TOKEN_VARIABLE)
    if token is None and not address.ip.is_loopback:
        raise InputError(
            f"Other machines could reach {address.ip}, so set {TOKEN_VARIABLE}. Make a token with: {_MAKE_TOKEN}"
        )
    if token is not None and not _TOKEN.fullmatch(token):
        raise InputError(
            f"{TOKEN_VARIABLE} must be 16 or more ASCII characters, without spaces. Make a token with: {_MAKE_TOKEN}"
        )
    return token
