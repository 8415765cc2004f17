"""Downloads that are private, bounded and discreet."""

import ipaddress
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

import requests

from hipext._errors import HipextError

CONNECT_SECONDS, READ_SECONDS = 10, 20
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "PIP_CERT")


class NotFoundError(HipextError):
    """The server works, and has no such file."""


class UnreachableError(HipextError):
    """Nothing more is to be had from this source."""


def redact(url: str) -> str:
    """Without the user, the password and the query, where tokens go."""
    scheme, separator, rest = url.partition("://")
    authority, slash, path = rest.partition("/")
    return scheme + separator + re.split("[?#]", authority.rpartition("@")[2] + slash + path)[0]


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Session(requests.Session):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Every request passes here, each step of a redirect too."""
        url = request.url or ""
        if not url.startswith("https://"):
            if not (url.startswith("http://") and _is_loopback(url)):
                raise UnreachableError(f"{redact(url)} is not HTTPS")
            options["proxies"] = {}  # Plain HTTP must not leave the machine.
            request.headers.pop("Proxy-Authorization", None)
        return super().send(request, **options)


def _cause(error: Exception) -> str:
    """The library's own messages repeat the URL, secrets and all."""
    text = str(error)
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy cannot be reached or refuses"
    if isinstance(error, requests.exceptions.SSLError):
        untrusted = "CERTIFICATE_VERIFY_FAILED" in text
        return (
            "the server's certificate is not trusted (SSL_CERT_FILE names a CA bundle)" if untrusted else "TLS failed"
        )
    if isinstance(error, requests.Timeout) or "timed out" in text:
        return "the server timed out"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the download was cut short"
    if isinstance(error, requests.ConnectionError):
        return "the host cannot be reached"
    return f"the request failed ({type(error).__name__})"


class Fetcher:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._session = _Session()
        self._verify: str | bool = next(filter(None, map(environ.get, _CA_VARIABLES)), True)
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}
        self.cancelled = threading.Event()

    def _login(self, url: str) -> tuple[str, str] | None:
        """The one in an index's URL also serves its links to the same server, as in pip."""
        parts = urlsplit(url)
        server = (parts.scheme, parts.netloc.rpartition("@")[2].lower())
        if parts.username:
            self._logins[server] = (unquote(parts.username), unquote(parts.password or ""))
        return self._logins.get(server)

    @contextmanager
    def _get(self, url: str, accept: str) -> Iterator[requests.Response]:
        timeout = (CONNECT_SECONDS, READ_SECONDS)
        try:
            if self.cancelled.is_set():
                raise UnreachableError("out of time")
            with self._session.get(
                url,
                headers={"Accept": accept},
                auth=self._login(url),
                timeout=timeout,
                stream=True,
                verify=self._verify,
            ) as response:
                # Object stores answer 403 for a file that is absent.
                if response.status_code in (403, 404, 410):
                    raise NotFoundError(f"not found (HTTP {response.status_code})")
                if response.status_code != 200:
                    raise UnreachableError(f"the server answers HTTP {response.status_code}")
                yield response
        except (requests.RequestException, ValueError) as error:
            raise UnreachableError(_cause(error)) from None

    def save(self, url: str, target: BinaryIO, limit: int, accept: str = "*/*") -> requests.Response:
        too_large = HipextError(f"it is larger than the limit of {limit >> 20} MB")
        with self._get(url, accept) as response:
            stated, size = int(response.headers.get("Content-Length", 0)), 0
            if stated > limit:
                raise too_large
            for chunk in response.iter_content(2**18):
                if (size := size + len(chunk)) > limit:
                    raise too_large
                if self.cancelled.is_set():
                    raise UnreachableError("out of time")
                target.write(chunk)
            return response
