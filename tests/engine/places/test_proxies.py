"""Reaching an address through a proxy. Both it and the server are on the loopback interface."""

import os
from base64 import b64encode
from pathlib import Path

import pytest
from file_server import serving
from helpers import assert_same, read, refusal, weights, write_model

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.places.remote import client


@pytest.fixture
def server(monkeypatch):
    write_model("served")
    for variable in [variable for variable in os.environ if variable.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    monkeypatch.setattr(client, "PAUSES", ())
    with serving(Path("served")) as server:
        server.file = f"{server.url}/model.safetensors"
        yield server


@pytest.fixture
def proxy(server):
    with serving(server.folder) as proxy:
        yield proxy


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_every_request_goes_to_the_proxy_with_its_login(server, proxy, variable, monkeypatch):
    monkeypatch.setenv(variable, proxy.url.replace("//", "//me:p%40ss@"))
    assert_same(read(server.file), weights())
    logins = {headers["proxy-authorization"] for _, headers in proxy.requests}
    assert logins == {f"Basic {b64encode(b'me:p@ss').decode()}"} and not server.requests


def test_an_exempt_server_is_asked_directly(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:secret@"))
    monkeypatch.setenv("NO_PROXY", "localhost, 127.0.0.1")
    assert_same(read(server.file), weights())
    assert not proxy.requests and "proxy" not in str(server.requests).lower()


def test_a_proxy_sees_nothing_of_a_secure_address_but_its_server(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.removeprefix("http://"))
    address = server.file.replace("http://", "https://me:secret@")
    assert "refuses this server" in refusal(open_checkpoint, address)
    assert {path for path, _ in proxy.requests} == {server.url.removeprefix("http://")}
    assert "authorization" not in str(proxy.requests).lower()


@pytest.mark.parametrize(("scheme", "words"), [("http", "wants a login"), ("socks5", "not an HTTP proxy")])
def test_a_proxy_that_cannot_be_used_is_named_and_never_bypassed(server, proxy, scheme, words, monkeypatch):
    proxy.intercept = lambda _: (407, {})
    monkeypatch.setenv("ALL_PROXY", proxy.url.replace("http://", f"{scheme}://me:secret@"))
    message = refusal(open_checkpoint, server.file)
    assert words in message and "secret" not in message and not server.requests
