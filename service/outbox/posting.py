"""The HTTP request that most calls consist of."""

from collections.abc import Mapping

import httpx

from wheelyard.core.addresses import host_of
from wheelyard.core.retry_after import seconds_to_wait
from wheelyard.service.outbox.kinds import CallError

_TIMEOUT_SECONDS = 10


class RefusedError(CallError):
    def __init__(self, url: str, response: httpx.Response) -> None:
        self.status = response.status_code
        # Its start, for the sender to read. It is never shown, since it may echo a secret.
        self.reply = next(response.iter_bytes(1000), b"").decode(errors="replace")
        super().__init__(f"{host_of(url)} answered HTTP {self.status}.", wait=seconds_to_wait(response.headers))


def post_json(client: httpx.Client, url: str, body: bytes, headers: Mapping[str, str]) -> None:
    """Raise CallError unless the answer is a success. Errors name only the host, since a URL can hold a secret."""
    sent = {"Content-Type": "application/json", **headers}
    try:
        with client.stream(
            "POST", url, content=body, headers=sent, timeout=_TIMEOUT_SECONDS, follow_redirects=False
        ) as response:
            if not response.is_success:
                raise RefusedError(url, response)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise CallError(f"{host_of(url)} could not be reached ({type(error).__name__}).") from None
