"""HTTP requests that retry passing faults, time out, can be cancelled, and keep credentials to their own server."""

import logging
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import TypeVar
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import truststore
import urllib3
from msgspec import Struct

from tensorloupe.engine.places.remote.paths import SIDE_BY_SIDE
from tensorloupe.engine.support import fetching, jobs
from tensorloupe.engine.support.errors import TensorloupeError

T = TypeVar("T")

TIMEOUT = 20  # These are seconds of silence.
PAUSES = (0.1, 0.5, 2)  # These are the seconds before each further attempt, unless the server names a time.
LONGEST_PAUSE = 120
MOST_REDIRECTS = 10
_PIECE = 1 << 18
_PASSING = (408, 425, 429, 500, 502, 503, 504)
_REDIRECTS = (301, 302, 303, 307, 308)
_PROXY_LOGIN = 407
_THREAD = "tensorloupe-fetch"

# urllib3 logs whole addresses, and a signed address is a secret.
for _name in ("urllib3.connectionpool", "urllib3.connection", "urllib3.response"):
    logging.getLogger(_name).addFilter(lambda _: threading.current_thread().name != _THREAD)


class Unreachable(TensorloupeError):
    """A server gave no answer, or kept failing."""


class Answer(Struct):
    """What a server said. `body` is None after a failure, or if it was longer than the caller would take."""

    url: str  # This is where the redirects ended, so it may be signed.
    status: int
    headers: Mapping[str, str]
    body: bytearray | None


class Client:
    """Makes the requests for one address.

    Args:
        home: An address on the one server that gets the credentials.
        credentials: Headers that no other server sees, not even after a redirect.
    """

    def __init__(self, home: str, credentials: Mapping[str, str]) -> None:
        self._home, self._credentials = home, credentials

    def get(self, url: str, where: object, most: int, headers: Mapping[str, str] | None = None) -> Answer:
        """Return the answer at the end of any redirects, with a body of up to `most` bytes. Errors name `where`."""
        for _ in range(MOST_REDIRECTS):
            answer = self._with_retries(url, where, most, headers or {})
            if answer.status not in _REDIRECTS or "Location" not in answer.headers:
                return answer
            url = _redirected(answer, where)
        raise TensorloupeError("the server redirects without end.", "Check the address.", where=where)

    def _with_retries(self, url: str, where: object, most: int, headers: Mapping[str, str]) -> Answer:
        headers = {"User-Agent": "tensorloupe", "Accept-Encoding": "identity", **headers}
        if _origin(url) == _origin(self._home):
            headers.update(self._credentials)
        remedy = "Check the address and your connection, and try again."
        for pause in (*PAUSES, None):
            try:
                answer = _cancellable(lambda abandoned: _request(url, headers, most, abandoned))
            except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
                cause, may_pass = _in_words(error)  # The error's own text may hold a signed address.
                if not may_pass:
                    break
            else:
                if answer.status == _PROXY_LOGIN:
                    cause, remedy = "the proxy wants a login.", "Set the proxy to http://NAME:PASSWORD@HOST:PORT."
                    break
                if answer.status not in _PASSING:
                    return answer
                cause = f"the server keeps answering with the error {answer.status}."
                wanted = _retry_after(answer)
                if wanted > LONGEST_PAUSE:
                    cause, remedy = f"the server asks for a pause of {wanted:,.0f} seconds.", "Try again after that."
                    break
                pause = pause and max(pause, wanted)
            if pause:
                _sleep(pause)
        raise Unreachable(cause, remedy, where=where)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")


def _redirected(answer: Answer, where: object) -> str:
    """Return where an answer redirects to, unless that is less protected than where it came from."""
    with suppress(ValueError):
        url = urljoin(answer.url, answer.headers["Location"])
        if urlsplit(url).scheme in ("https", urlsplit(answer.url).scheme):
            return url
    cause = "the server redirects to an address that is not secure, or not on the web."
    raise TensorloupeError(cause, "Ask its owner for a direct link.", where=where)


def _in_words(error: Exception) -> tuple[str, bool]:
    """Return the cause of a failed request, and whether another attempt may succeed."""
    errors = urllib3.exceptions
    if isinstance(error, errors.SSLError) and isinstance(error.args[0], ssl.SSLCertVerificationError):
        return "the server's certificate is not trusted.", False
    if isinstance(error, errors.NameResolutionError):
        return "the server's name was not found.", False
    if isinstance(error, errors.ProxyError):
        return "the proxy cannot be reached, or refuses this server.", True
    if isinstance(error, errors.ProxySchemeUnknown):
        return "the proxy is not an HTTP proxy, which is the only kind that can be used.", False
    if isinstance(error, errors.NewConnectionError):
        return "the server cannot be reached.", True
    if isinstance(error, errors.TimeoutError):
        return f"the server was silent for {TIMEOUT} seconds.", True
    if isinstance(error, ValueError):
        return "the address, the proxy or the token is malformed.", False
    return "the connection broke off.", True


def _retry_after(answer: Answer) -> float:
    """Return the seconds that a server asks to be left alone, which it gives as a number or as a date."""
    text = answer.headers.get("Retry-After", "").strip()
    with suppress(ValueError, OverflowError):
        return float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    return 0


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.02)
        jobs.breathe()


def _cancellable(work: Callable[[threading.Event], T]) -> T:
    """Run blocking work on a thread of its own. If the job is cancelled, set the work's event and leave it behind."""
    result: Future[T] = Future()
    abandoned = threading.Event()

    def run() -> None:
        try:
            result.set_result(work(abandoned))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name=_THREAD, daemon=True).start()
    try:
        while not wait([result], 0.02).done:
            jobs.breathe()
    finally:
        abandoned.set()
    return result.result()


def _request(url: str, headers: Mapping[str, str], most: int, abandoned: threading.Event) -> Answer:
    response = _pool(_proxy_for(url)).request(
        "GET",
        url,
        headers=headers,
        redirect=False,
        retries=False,
        timeout=TIMEOUT,
        preload_content=False,
        decode_content=False,
    )
    try:
        is_success = response.status in (200, 206)
        body = _body(response, most if is_success else 1 << 16, abandoned)
        return Answer(url, response.status, response.headers, body if is_success else None)
    finally:
        response.close()  # A connection whose body was read to its end is back in the pool already.
        response.release_conn()


def _body(response: urllib3.BaseHTTPResponse, most: int, abandoned: threading.Event) -> bytearray | None:
    if (response.length_remaining or 0) > most:
        return None
    body, size = bytearray(response.length_remaining or 0), 0
    while piece := response.read(_PIECE, decode_content=False):
        fetching.count(len(piece))
        body[size : size + len(piece)] = piece
        size += len(piece)
        if size > most or abandoned.is_set():
            return None
    return body


def _proxy_for(url: str) -> str | None:
    """Return the proxy that the environment or the system sets for an address."""
    parts = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


_pool_lock = threading.Lock()


def _pool(proxy: str | None) -> urllib3.PoolManager:
    with _pool_lock:
        return _shared_pool(proxy)


@cache
def _shared_pool(proxy: str | None) -> urllib3.PoolManager:
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if proxy is None:
        return urllib3.PoolManager(maxsize=SIDE_BY_SIDE, ssl_context=context)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login) if login else None)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=SIDE_BY_SIDE, ssl_context=context)
