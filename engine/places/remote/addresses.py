"""Reading an address as people give it: `hf://owner/name`, a page of the Hub, or any URL."""

import re
from urllib.parse import unquote, urlsplit

from tensorloupe.engine.places.remote.hub import HubSite
from tensorloupe.engine.places.remote.paths import RemotePath
from tensorloupe.engine.places.remote.web import WebSite
from tensorloupe.engine.support.errors import TensorloupeError

_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_REPOSITORY = r"(?:(?P<kind>model|dataset|space)s/)?(?P<repository>\w[\w.-]*(?:/\w[\w.-]*)?)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_PATH = r"(?:/(?P<path>.*))?"
_HUB_ADDRESS = re.compile(rf"{_REPOSITORY}(?:@{_REVISION})?{_PATH}", re.ASCII)
_HUB_FILE_PAGE = re.compile(rf"/{_REPOSITORY}/(?:tree|blob|resolve|raw|commit)/{_REVISION}{_PATH}", re.ASCII)
_HUB_PAGE = re.compile(rf"/{_REPOSITORY}(?:/(?:discussions|commits|settings)(?:/.*)?)?/?", re.ASCII)
_BARE_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*(?:[@/].*)?", re.ASCII)


def parse_address(address: str) -> RemotePath:
    """Return the location of an `hf://`, `http://` or `https://` address. No request is made yet."""
    scheme, _, rest = address.strip().partition("://")
    if scheme.lower() == "hf":
        if match := _HUB_ADDRESS.fullmatch(rest):
            return _on_hub(match, match["path"] or "")
        raise TensorloupeError("This is no address on the Hub.", "Write it as hf://OWNER/NAME[@REVISION][/FILE].")
    try:
        url = urlsplit(address.strip())
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:  # The message leaves the address out, since it may hold a password.
        raise TensorloupeError("This is no address.", "Give owner/name, a page of the Hub, or the URL of a file.")
    if url.netloc.lower() in _HUB_HOSTS and (
        match := _HUB_FILE_PAGE.fullmatch(url.path) or _HUB_PAGE.fullmatch(url.path)
    ):
        return _on_hub(match, unquote(match.groupdict().get("path") or ""))
    site = WebSite(url)
    return RemotePath(site, site.given)


def parse_typed(text: str) -> RemotePath:
    """Return the location of what was typed as an address, which may also be `owner/name` or lack its scheme."""
    text = text.strip()
    if "://" not in text and "/" in text:
        text = f"hf://{text}" if _BARE_NAME.fullmatch(text) else f"https://{text}"
    return parse_address(text)


def _on_hub(match: re.Match[str], path: str) -> RemotePath:
    revision = unquote(match.groupdict().get("revision") or "main")
    return RemotePath(HubSite(match["kind"] or "model", match["repository"], revision), ()) / path.strip("/")
