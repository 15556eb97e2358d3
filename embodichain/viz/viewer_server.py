"""Viser's server, closed to the other pages in the user's browser."""

import contextlib
import io
import ipaddress
import socket
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

from embodichain.utils.extras import needs_extra

with needs_extra("view"):
    import viser
    import websockets.asyncio.server


class Server(viser.ViserServer):
    """It listens on `host` alone. If `port` is taken it takes the next that is free, and 0 takes any."""

    def __init__(self, host: str, port: int) -> None:
        try:  # Viser would go on trying ports on an address that can never work.
            with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
                is_local = ipaddress.ip_address(trial.getsockname()[0]).is_loopback
        except OSError as error:
            raise OSError(f"cannot listen on {host!r}: {error}") from None
        own_name, serve = f"[{host}]" if ":" in host else host, websockets.asyncio.server.serve
        names = {"localhost", "127.0.0.1", "[::1]", own_name.lower()} if is_local else None

        def guarded_serve(*arguments: Any, process_request: Callable[..., Any], **options: Any) -> Any:
            def answer(connection: Any, request: Any) -> Any:
                if _is_own_page(request.headers, names):
                    return process_request(connection, request)
                return connection.respond(HTTPStatus.FORBIDDEN, f"Open the viewer itself, at {own_name}.\n")

            return serve(*arguments, process_request=answer, **options)

        # Viser has no hook that runs before it starts to send the scene.
        with patch.object(websockets.asyncio.server, "serve", guarded_serve), contextlib.redirect_stdout(io.StringIO()):
            super().__init__(host, port, "embodichain", verbose=False)
        self.url = f"http://{own_name}:{self.get_port()}"

    def request_share_url(self, verbose: bool = True) -> None:
        """Never: any client could ask for this, and it would put the page on the internet."""


def _is_own_page(headers: Any, names: set[str] | None) -> bool:
    """Another site shows in `Origin`, or in `Host` if its name points at this machine. A tunnel may change the port."""
    host = headers.get("Host", "").lower()
    if names is not None and host not in names and host.rpartition(":")[0] not in names:
        return False
    return headers.get("Origin", f"http://{host}").lower() in (f"http://{host}", f"https://{host}")
