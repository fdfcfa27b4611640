"""The token, the cookie and TLS."""

import ssl
from datetime import timedelta

import pytest

import tersefed
from hub import eventually
from tersefed.commands import dashboard as command
from tersefed_dashboard import access, tls
from watching import TOKEN, api_url, fetch

GUARDED = [
    "/",
    "/metrics",
    "/api/runs",
    "/api/sites",
    "/api/stream",
    "/api/runs/1",
    "/api/runs/1/curve",
    "/api/runs/1/metrics.csv",
    "/api/runs/1/model.safetensors",
]


def status(url, headers=None, tls=None):
    with fetch(url, headers, tls) as response:
        return response.status


@pytest.mark.parametrize("path", GUARDED)
def test_all_but_health_and_static_files_need_the_token(history, path):
    url = history.root + path
    assert status(url) == 401
    assert status(f"{url}?token=") == status(f"{url}?token={TOKEN[:-1]}%C3%A9") == 401
    assert status(url, {"Authorization": "Bearer wrong"}) == 401
    assert status(f"{url}?token={TOKEN}") == 200
    assert status(url, {"Authorization": f"Bearer {TOKEN}"}) == 200


def test_health_and_static_files_are_open_and_lead_nowhere_else(history):
    for path in ("/healthz", "/static/js/main.js", "/static/css/base.css"):
        assert status(history.root + path) == 200
    for path in ("/static/../api/runs", "/static/%2e%2e/guard.py"):
        assert status(history.root + path) == 404


def test_the_token_is_exchanged_for_a_cookie_that_scripts_cannot_read(history):
    with fetch(history.url) as response:
        cookie, *attributes = response.headers["Set-Cookie"].split("; ")
        policy = response.headers["Content-Security-Policy"]
    assert "HttpOnly" in attributes
    assert TOKEN not in cookie
    assert status(f"{history.root}/api/runs", {"Cookie": cookie}) == 200
    assert status(f"{history.root}/api/runs", {"Cookie": cookie[:-1]}) == 401
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


@pytest.fixture
def serve(hub, monkeypatch, capsys):
    """Runs the command in this process, and calls `visit` with its URL while it serves."""

    def run(visit, state=hub.state, **options):
        def serving():
            visit(capsys.readouterr().out.split()[-1])

        monkeypatch.setattr(command, "sleep_until_stopped", serving)
        monkeypatch.setattr(command, "start_daemon", lambda *_, **__: None)
        command.dashboard(state, **{"listen": "127.0.0.1:0"} | options)

    return run


def test_beyond_loopback_it_serves_tls_unless_a_proxy_guards_it(hub, serve, monkeypatch):
    monkeypatch.setattr(access, "is_loopback", lambda _: False)
    certificates, urls = [], []

    def over_tls(url):
        certificates.append((hub.state / "dashboard.crt").read_text())
        assert url.startswith("https://")
        with fetch(url, tls=ssl.create_default_context(cadata=certificates[0])) as response:
            assert response.headers["Set-Cookie"].endswith("; Secure")

    serve(over_tls), serve(over_tls)
    assert certificates[0] == certificates[1]
    serve(urls.append, behind_proxy=True)
    assert urls[0].startswith("http://")


def test_a_self_signed_certificate_is_renewed_for_a_new_host_or_with_age(tmp_path, monkeypatch):
    def issued(host):
        return tls.self_signed(tmp_path, [host]).chain.read_text()

    first, second = issued("one.test"), issued("two.test")
    assert first != second == issued("two.test")
    monkeypatch.setattr(tls, "LIFE", tls.LIFE * 2 + timedelta(days=1))
    assert issued("two.test") != second


def test_the_users_own_certificate_and_token_are_used(serve, tmp_path):
    chain, key = tls.self_signed(tmp_path / "own", [])
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsixteen+chars&more=\r\n")
    trust, seen = ssl.create_default_context(cafile=chain), []

    def visit(url):
        bearer = {"Authorization": "Bearer sixteen+chars&more="}
        seen.extend([status(url, tls=trust), status(url.split("?")[0], bearer, trust)])

    serve(visit, tls_cert=chain, tls_key=key, token_file=tmp_path / "token")
    assert seen == [200, 200]


def test_a_revoked_viewer_sees_nothing_more(hub, serve, tmp_path):
    def visit(url):
        eventually(lambda: status(api_url(url, "/api/runs")) == 200)
        hub.client.revoke("eve")
        eventually(lambda: status(api_url(url, "/api/runs")) == 503)

    serve(visit, tmp_path / "eve", join=hub.client.invite("eve", "viewer"))


def test_mistakes_are_named_before_anything_is_served(hub, serve, tmp_path):
    short = tmp_path / "short"
    short.write_text("secret")
    site_token = hub.client.invite("s0")
    for options, words in [
        ({"state": tmp_path / "nowhere"}, "holds no identity"),
        ({"state": tmp_path / "new", "join": site_token}, "--role viewer"),
        ({"state": tmp_path / "new", "join": "cut short"}, "not a whole join token"),
        ({"token_file": short}, "16 to"),
        ({"token_file": tmp_path / "absent"}, "Cannot read the token"),
        ({"tls_cert": short}, "both --tls-cert and --tls-key"),
        ({"tls_cert": short, "tls_key": short}, "Cannot serve TLS"),
        ({"listen": hub.address}, "the port is in use"),
        ({"listen": "http://here/"}, "is no address"),
    ]:
        with pytest.raises(tersefed.InputError, match=words):
            serve(pytest.fail, **options)
    assert hub.site("s0")["state"] == "invited"
