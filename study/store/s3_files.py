"""A store's files in an S3 bucket. A read, a write and a removal take one request each.

S3 shows an object only once all its bytes have arrived, so a write in place is atomic.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from ..errors import StudyError
from . import outages
from .local_files import Change, Guard

Answer = TypeVar("Answer")

SILENCE_SECONDS = 60.0  # how long a request may go without a byte in either direction
_HURRIED_SILENCE_SECONDS = 5.0
_CONNECTIONS = 32
SETTLING_SECONDS = 1.0  # in which a rival's write lands, on a server without conditional writes

_OPTIONS = ("region", "endpoint_override", "scheme", "tls_ca_file_path")
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = ("RequestTimeout", "SlowDown", "InternalError", "OperationAborted", "IncompleteBody")
_IF_ABSENT = {"IfNoneMatch": "*"}
_UNMET_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_UNKNOWN_CONDITION_CODES = ("NotImplemented", "InvalidArgument", "InvalidRequest")
_BROKEN_CONNECTION = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
_REMEDIES = {
    "NoSuchBucket": ". Check the bucket's name, or create it",
    "AccessDenied": ". This machine needs AWS credentials that allow s3:ListBucket on the bucket, "
    "and s3:GetObject, s3:PutObject and s3:DeleteObject in it",
}


class _Server:
    """One server's clients, which all stores of a process share, with how long it has been failing."""

    def __init__(self, bucket: str, options: dict[str, str]) -> None:
        self.outage = outages.Outage(f"s3://{bucket}")
        self._options, self._lock = options, threading.Lock()
        self._clients: dict[float, Any] = {}  # by the silence that they bear
        self._session = botocore.session.Session()
        self._session.set_config_variable("metadata_service_num_attempts", 3)  # a busy node may miss its role

    def client(self, silence_seconds: float) -> Any:
        with self._lock:
            if silence_seconds not in self._clients:
                self._clients[silence_seconds] = self._new_client(silence_seconds)
        return self._clients[silence_seconds]

    def _new_client(self, silence_seconds: float) -> Any:
        options, endpoint = self._options, self._options.get("endpoint_override")
        if endpoint and "://" not in endpoint:
            endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
        config = Config(
            connect_timeout=min(silence_seconds, 20),  # which also limits a stall while sending
            read_timeout=silence_seconds,
            retries={"total_max_attempts": 1},  # botocore's own retries last seconds, and say nothing
            max_pool_connections=_CONNECTIONS,
            signature_version=None if self._session.get_credentials() else UNSIGNED,  # for a public bucket
            # Many servers other than Amazon's refuse the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return self._session.create_client(
            "s3",
            options.get("region"),
            verify=options.get("tls_ca_file_path"),
            endpoint_url=endpoint,
            config=config,
        )


@cache
def _server(bucket: str, query: str, process: int, *settings: tuple[str, str]) -> _Server:
    """A forked child must not share its parent's connections, nor other AWS settings the same client."""
    return _Server(bucket, dict(parse_qsl(query)))


class S3Files:
    """Paths are "bucket/key". A request that fails for good raises OSError."""

    def __init__(self, root: str, query: str) -> None:
        self._root, self._bucket, self._query = root, root.partition("/")[0], query
        self.guard: Guard | None = None
        if unknown := dict(parse_qsl(query)).keys() - _OPTIONS:
            raise StudyError(
                f"s3://{self._bucket}: {min(unknown)} is not an option; there are {', '.join(_OPTIONS)}"
            )

    def read(self, path: str) -> bytes | None:
        return self._read_with_condition(path)[0]

    def _read_with_condition(self, path: str) -> tuple[bytes | None, dict[str, str]]:
        """Also returns the condition under which a write replaces exactly what was read."""

        def get(client: Any) -> tuple[bytes | None, dict[str, str]]:
            try:
                answer = client.get_object(**self._address(path))
            except client.exceptions.NoSuchKey:
                return None, _IF_ABSENT
            return bytes(answer["Body"].read()), {"IfMatch": answer.get("ETag", "")}

        return self._request(path, get)

    def write(self, path: str, content: bytes) -> None:
        self._request(path, lambda client: client.put_object(**self._address(path), Body=content))

    def update(self, path: str, change: Change, seems_new: bool) -> bytes | None:
        skips_read = seems_new and self._has_conditions
        old, condition = (None, _IF_ABSENT) if skips_read else self._read_with_condition(path)
        while (new := change(old)) is not None and new != old:
            if not self._has_conditions:  # of two that write together, the later stays
                self.write(path, new)
                time.sleep(SETTLING_SECONDS)
            elif not self._refusal(path, new, condition, _UNMET_CODES):
                break
            old, condition = self._read_with_condition(path)
        return new

    @cached_property
    def _has_conditions(self) -> bool:
        """Whether the server keeps a write's condition. Some refuse one, and some pass over it."""
        path = f"{self._root}/.leases/.probe"
        refusal = self._refusal(path, b"", {"IfMatch": '"0"'}, _UNMET_CODES + _UNKNOWN_CONDITION_CODES)
        if not refusal:
            self.remove(path)
        return refusal in _UNMET_CODES

    def _refusal(self, path: str, content: bytes, condition: dict[str, str], codes: tuple[str, ...]) -> str:
        """Writes on a condition. Returns the code with which the server refuses, if it is among these."""

        def put(client: Any) -> str:
            try:
                client.put_object(**self._address(path), Body=content, **condition)
            except exceptions.ClientError as error:
                if (code := error.response.get("Error", {}).get("Code")) not in codes:
                    raise
                return str(code)
            return ""

        return self._request(path, put)

    def append(self, path: str, content: bytes) -> None:
        self.write(path, (self.read(path) or b"") + content)

    def remove(self, path: str) -> None:
        self._request(path, lambda client: client.delete_object(**self._address(path)))

    def listing(self, path: str, deep: bool) -> dict[str, int]:
        prefix, depth = f"{path}/".partition("/")[2], {} if deep else {"Delimiter": "/"}

        def list_objects(client: Any) -> dict[str, int]:
            found, pages = dict[str, int](), client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, **depth):
                # A key that ends in a slash is another tool's mark for a folder.
                files = [each for each in page.get("Contents", []) if not each["Key"].endswith("/")]
                found |= {each["Key"]: each["Size"] for each in files}
                found |= {each["Prefix"]: 0 for each in page.get("CommonPrefixes", [])}
            return {key.removeprefix(prefix): size for key, size in found.items()}

        return self._request(path, list_objects)

    def _address(self, path: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": path.partition("/")[2]}

    def _request(self, path: str, send: Callable[[Any], Answer]) -> Answer:
        """Sends a request, and sends it again for as long as its errors may pass."""
        settings = ((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
        server, hurried = _server(self._bucket, self._query, os.getpid(), *settings), outages.in_a_hurry()
        outage, first_failure = server.outage, None
        while True:
            if guard := self.guard:  # before each attempt, because a lease can be lost during an outage
                guard(path)
            try:
                answer = send(server.client(_HURRIED_SILENCE_SECONDS if hurried else SILENCE_SECONDS))
            except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
                may_pass, cause = _diagnosis(error)
                if not may_pass:
                    raise OSError(cause) from None
                first_failure = first_failure or time.monotonic()
                if hurried:
                    patience = outages.BRIEF_SECONDS
                elif outage.has_answered or guard or isinstance(error, exceptions.ClientError):
                    patience = outages.PATIENCE_SECONDS
                else:
                    patience = outages.FIRST_CONTACT_SECONDS
                if not outage.wait(first_failure, patience, cause):
                    raise OSError(f"the server kept failing ({cause})") from None
            else:
                outage.end()
                return answer


def _diagnosis(error: Exception) -> tuple[bool, str]:
    """Returns whether the error may pass, and words for it: its cause if so, and else also a remedy."""
    if not isinstance(error, exceptions.ClientError):
        is_broken = isinstance(error, _BROKEN_CONNECTION)
        return is_broken and "CERTIFICATE_VERIFY_FAILED" not in str(error), str(error)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    code = error.response.get("Error", {}).get("Code", "")
    if status in _PASSING_STATUSES or code in _PASSING_CODES:
        return True, f"error {code}"
    return False, f"{error}{_REMEDIES.get(code, '')}"
