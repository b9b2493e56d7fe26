"""Where requests and API keys may go."""

import shutil
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import orjson
import pytest
from yarl import URL

from causalsweep.core.errors import InputError
from causalsweep.engine.http.session import proxy_for
from tests.support.engine_runs import first, statuses, stored_records, why_stopped
from tests.support.server import ModelServer
from tests.support.server_script import Error, Raw, Reply
from tests.support.sweeps import faultless, manifest

KEY = "sk-planted/0123456789abcdefghij"
SECRET_PART = b"0123456789abcdefghij"


@pytest.fixture
def keyed(server, wire, allowed, monkeypatch):
    monkeypatch.setenv("LAB_KEY", KEY)
    provider = {**wire, "api_key_env": "LAB_KEY", "concurrency": 1}
    return manifest(server.url, provider=provider, model={"max_tokens": 99})


def test_an_echoed_key_is_in_no_file_and_no_output(workspace, server, keyed, capfd, impatient):
    escaped = orjson.dumps({"error": {"message": f"Oops {KEY}"}}).replace(b"/", b"\\/")
    server.respond = first(
        Reply(f"Your key is {KEY}", reasoning=f"They sent {KEY}", model=f"m-{KEY}"),
        Error(500, f"Failed for {KEY}"),
        Error(200, f"Failed for {KEY}"),
        Error(400, f"Bad request from {KEY}"),
        Raw(500, escaped),
        Reply("Fine"),
        Raw(502, f"<html><title>No route for {KEY}</title></html>"),
        Error(401, f"Incorrect API key provided: {KEY}"),
    )
    results = workspace.run(keyed)
    assert KEY in str(dict(server.requests[0].headers))
    assert "Incorrect API key provided: [withheld]" in why_stopped(results)
    seen = [path.read_bytes() for path in workspace.folder.rglob("*") if path.is_file()]
    seen += [repr(stored_records(workspace)).encode(), "".join(capfd.readouterr()).encode()]
    seen += [orjson.dumps(frame.to_dicts()) for frame in (results.adjustment, results.calls)]
    assert not [content for content in seen if SECRET_PART in content]


def test_a_redirect_never_carries_the_key_elsewhere(workspace, server, keyed):
    with ModelServer(faultless) as elsewhere:
        server.respond = lambda _: Raw(307, headers={"Location": f"{elsewhere.url}/messages"})
        results = workspace.run(keyed)
    assert elsewhere.served == 0
    assert "Redirects are not followed" in why_stopped(results)


@pytest.mark.parametrize("exempt", [False, True])
def test_http_proxy_and_no_proxy_are_honoured(workspace, server, monkeypatch, exempt):
    with ModelServer(faultless) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1" if exempt else "localhost")
        assert workspace.run(manifest(server.url)).complete
    assert (server.served, proxy.served) == ((6, 0) if exempt else (0, 6))


@pytest.mark.parametrize("exempt", ["*", "127.0.0.0/8", "a.test, 127.0.0.1:8000"])
def test_no_proxy_takes_stars_ranges_and_ports(monkeypatch, exempt):
    url = URL("http://127.0.0.1:8000/v1")
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:3128")
    assert proxy_for(url) == URL("http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(url) is None


@pytest.mark.parametrize("proxy", ["socks5://me:hunter2@127.0.0.1:{}", "http://me:hunter2@[:{}"])
def test_an_unusable_proxy_is_named_without_its_login(workspace, server, monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy.format(server.port))
    results = workspace.run(manifest(server.url))
    assert "NO_PROXY" in why_stopped(results)
    assert "hunter2" not in (results.folder / "run.log").read_text()
    assert (server.served, statuses(results)) == (0, {})


class SaysNone(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"message": {"content": "Answer: none"}, "finish_reason": "stop"}
        body = orjson.dumps({"choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.skipif(not shutil.which("openssl"), reason="makes its certificate with openssl")
def test_a_private_certificate_is_trusted_only_through_a_ca_variable(workspace, monkeypatch):
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make.split(), cwd=workspace.folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(workspace.folder / "cert.pem", workspace.folder / "key.pem")
    with HTTPServer(("127.0.0.1", 0), SaysNone) as secure:
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        Thread(target=secure.serve_forever, args=(0.01,)).start()
        try:
            url = f"https://127.0.0.1:{secure.server_port}/v1"
            content = manifest(url, provider={"concurrency": 1})
            assert "SSL_CERT_FILE" in why_stopped(workspace.run(content))
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(workspace.folder / "cert.pem"))
            assert workspace.run(content).complete
        finally:
            secure.shutdown()


def test_a_ca_bundle_may_be_a_folder_but_not_any_file(workspace, server, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(workspace.folder))
    assert workspace.run(manifest(server.url)).complete
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(workspace.folder / "test.toml"))
    with pytest.raises(InputError, match=r"REQUESTS_CA_BUNDLE.*no PEM certificate"):
        workspace.run(manifest(server.url))
