"""Storage in an S3 bucket. Credentials and the region come from AWS's usual variables and files."""

import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as BotoConnectionError
from botocore.response import StreamingBody
from botocore.utils import conditionally_calculate_md5
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from wheelyard.core.errors import ServiceError
from wheelyard.core.files import CHUNK
from wheelyard.core.progress import pause
from wheelyard.core.retry_after import seconds_to_wait
from wheelyard.core.settings import Settings
from wheelyard.storage.interface import ChangedError, Entry

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=60,
    retries={"mode": "standard"},
    # Servers other than Amazon's often refuse the newer checksums, so uploads carry a Content-MD5 instead.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_UNREACHABLE = (BotoConnectionError, HTTPClientError)
_BUSY_STATUSES = (429, 503)
_LONGEST_PAUSE_SECONDS = 10
_TRANSFER = TransferConfig(max_concurrency=2)
_USUAL_HINT = "Check that the bucket exists, WHEELYARD_S3_ENDPOINT, and the AWS_ credentials."
_HINTS = {
    "NoSuchBucket": "Create the bucket, or correct its name in WHEELYARD_STORAGE_URL.",
    **dict.fromkeys(("SlowDown", "503", "429"), "The bucket's server is busy. Retry later."),
    **dict.fromkeys(
        ("AccessDenied", "403"),
        "Check the AWS_ credentials. They need s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject and "
        "s3:AbortMultipartUpload.",
    ),
}


class S3Storage:
    def __init__(self, url: str, settings: Settings) -> None:
        self._url = url
        self._retry_seconds = settings.lease_seconds
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        verify = str(settings.ca_bundle) if settings.ca_bundle and settings.s3_endpoint else None
        with self._errors():
            self._client = boto3.Session().client(
                "s3", endpoint_url=settings.s3_endpoint, config=_CONFIG, verify=verify
            )
        # The stubs do not allow for handlers that return something.
        events: Any = self._client.meta.events
        events.register_first("needs-retry.s3", self._wait_while_busy)
        # A bucket with Object Lock refuses an upload that has no checksum.
        for upload in ("PutObject", "UploadPart"):
            events.register(f"before-call.s3.{upload}", conditionally_calculate_md5)

    def entry(self, key: str) -> Entry | None:
        try:
            with self._errors():
                found = self._client.head_object(Bucket=self._bucket, Key=self._prefix + key)
        except FileNotFoundError:
            # The answer to HEAD is the same for a missing bucket. That to a listing is not.
            with self._errors():
                self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + key, MaxKeys=1)
            return None
        return _entry(key, found["ContentLength"], found["LastModified"], found["ETag"])

    def read(self, key: str, start: int = 0, end: int | None = None, version: str | None = None) -> Iterator[bytes]:
        span: dict[str, Any] = {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}
        with self._errors():
            found = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, **span)
        if version not in (None, found["ETag"]):
            found["Body"].close()
            raise ChangedError
        return self._chunks(found["Body"])

    def write(self, key: str, content: Path | bytes, *, only_new: bool = False) -> None:
        """Upload `content`. Retry through a short outage, since it may have taken hours to compile."""
        Retrying(
            retry=retry_if_exception(lambda error: isinstance(error.__cause__, _UNREACHABLE)),
            stop=stop_after_delay(self._retry_seconds),
            wait=wait_fixed(1),
            sleep=pause,
            reraise=True,
        )(self._write, key, content, only_new)

    def link(self, key: str, file: Path) -> None:
        self.write(key, file)

    def _write(self, key: str, content: Path | bytes, only_new: bool) -> None:
        # Not every server has conditional writes. A race is harmless, since publishing picks the winner.
        if only_new and self.entry(key):
            return
        with self._errors():
            if isinstance(content, bytes):
                self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=content)
            else:
                self._client.upload_file(str(content), self._bucket, self._prefix + key, Config=_TRANSFER)

    def delete(self, key: str) -> None:
        with self._errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def move(self, entry: Entry, key: str) -> None:
        with suppress(FileNotFoundError), self._errors():
            self._client.copy(
                {"Bucket": self._bucket, "Key": self._prefix + entry.key}, self._bucket, self._prefix + key
            )
        if (current := self.entry(entry.key)) and current.version == entry.version:
            self.delete(entry.key)

    def entries(self, folder: str) -> Iterator[Entry]:
        pages = self._client.get_paginator("list_objects_v2")
        with self._errors():
            for page in pages.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/"):
                for found in page.get("Contents", ()):
                    key = found["Key"].removeprefix(self._prefix)
                    yield _entry(key, found["Size"], found["LastModified"], found["ETag"])

    def local_path(self, key: str) -> None:
        return None

    def _wait_while_busy(self, response: Any, attempts: int, request_dict: dict[str, Any], **_: Any) -> float | None:
        """Wait out SlowDown, on which botocore gives up within seconds. Returning a number makes it try again."""
        if response is None or response[0].status_code not in _BUSY_STATUSES:
            return None
        deadline = request_dict["context"].setdefault("busy_deadline", time.monotonic() + self._retry_seconds)
        backoff = min(0.1 * 2 ** min(attempts, 10), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
        if time.monotonic() + (wait := max(backoff, seconds_to_wait(response[0].headers))) > deadline:
            return None
        pause(wait)
        return 0

    def _chunks(self, body: StreamingBody) -> Iterator[bytes]:
        with self._errors(), closing(body):
            yield from body.iter_chunks(CHUNK)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, Boto3Error, ClientError, ValueError) as error:
            cause = error.__context__ if isinstance(error, Boto3Error) else error  # boto3 wraps a failed upload
            code = cause.response.get("Error", {}).get("Code", "") if isinstance(cause, ClientError) else ""
            if code in ("404", "NoSuchKey"):
                raise FileNotFoundError(self._url) from error
            if code == "InvalidRange":
                raise ChangedError from error
            message = f"The storage at {self._url} failed: {error}"
            raise ServiceError("storage-failed", message, _HINTS.get(code, _USUAL_HINT)) from error


def _entry(key: str, size: int, written_at: datetime, etag: str) -> Entry:
    return Entry(key, size, written_at.timestamp() + 1, etag)  # S3 rounds times down to whole seconds
