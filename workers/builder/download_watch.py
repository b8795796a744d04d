"""Spots failed downloads in a job's output, where the proxy has not seen them."""

import re
from collections import deque

_KEPT_OUTPUT = 2 << 20
_FAULT = re.compile(
    r"(?:Could not|Couldn't|unable to) resolve (?:host|proxy)|Temporary failure in name resolution"
    r"|Name or service not known|Network is unreachable|Connection (?:refused|reset by peer|timed out)"
    r"|(?:Failed to|Could not|Couldn't) connect to|Timeout was reached|Operation timed out|Read timed out"
    r"|RPC failed|early EOF|Remote end closed connection|Empty reply from server|Transferred a partial file"
    r"|(?:HTTP Error|returned error:) (?:408|429|50[0234])|error: downloading '",
)
_COMPILER_ERROR = re.compile(r"\S+:[0-9]+:[0-9]+: (?:fatal )?error: |collect2: error: ")
_HOST = re.compile(
    r"(?:resolve host(?:name| address)?:? ['‘]?|onnect to |host=')(?P<named>[\w-]+(?:\.[\w-]+)+)"  # noqa: RUF001
    r"|\b(?:https?|ftp|git|ssh)://(?:[^\s/@]{1,200}@)?(?P<in_url>[\w.-]+)"
)


class DownloadWatch:
    """Reads a job's output. Tools name the address before they report the fault, or on the same line."""

    def __init__(self) -> None:
        self._last_host: str | None = None
        self._failed_host: str | None = None
        self._failed = False
        self._unread: deque[str] = deque()
        self._unread_size = 0

    def __call__(self, text: str) -> None:
        """Keep the last 2 MiB of output. They are searched only if the job fails."""
        self._unread.append(text)
        self._unread_size += len(text)
        while self._unread_size > _KEPT_OUTPUT:
            self._unread_size -= len(self._unread.popleft())

    def _read(self, line: str) -> None:
        failed = _FAULT.search(line) is not None
        if self._failed and not failed and _COMPILER_ERROR.match(line):
            self._failed, self._failed_host = False, None  # the build survived the download, and failed later
        if (failed or "://" in line) and (found := _HOST.search(line)):
            self._last_host = found["named"] or found["in_url"]
            self._failed_host = self._failed_host or (self._last_host if failed else None)
        if failed:
            self._failed, self._failed_host = True, self._failed_host or self._last_host

    def failed_host(self) -> str | None:
        """Return the host of a download that the job did not survive, if there was one."""
        for line in "\n".join(self._unread).split("\n"):
            self._read(line)
        return (self._failed_host or "a host that its log does not name") if self._failed else None

    def has_compiler_error(self) -> bool:
        return any(map(_COMPILER_ERROR.match, "\n".join(self._unread).split("\n")))
