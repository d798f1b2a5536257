"""Who gets which page, and what a wrong address gets."""

import time

import httpx
import pytest

from lossd_service.gate.access import PASS_SECONDS, Access
from lossd_service.settings import Settings
from tests.servers import Server

FULL, READ_ONLY = "full+s3cret&", "read-s3cret"
HTML = {"accept": "text/html"}
PAGES = ["/", "/runs/a", "/runs/a/rows", "/compare", "/registry", "/registry/weights/a", "/score"]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("pages"), token=FULL, read_token=READ_ONLY) as server:
        yield server


@pytest.fixture
def visitor(guarded):
    with httpx.Client(base_url=guarded.url) as visitor:
        yield visitor


def test_only_the_sign_in_page_and_the_probes_are_open(visitor):
    for path in PAGES:
        assert visitor.get(path).status_code == 401
        assert visitor.get(path, headers=HTML).headers["location"].startswith("/sign-in")
    for path in "/openapi.json", "/metrics", "/v1/series", "/static/a/b", "/elsewhere":
        assert visitor.get(path, headers=HTML).status_code == 401
    assert visitor.post("/score", content=b"y,p\n1,0.9\n").status_code == 401
    for path in "/sign-in", "/static/style.css", "/healthz", "/readyz":
        assert visitor.get(path).status_code == 200
    assert visitor.get("/", headers={"authorization": f"Bearer {READ_ONLY}"}).status_code == 200


@pytest.mark.parametrize("token", [FULL, READ_ONLY])
def test_the_cookie_opens_pages_and_nothing_else(visitor, token):
    cookie = visitor.post("/sign-in", data={"token": token}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    assert "s3cret" not in cookie
    assert (
        "default-src 'none'"
        in visitor.get("/").raise_for_status().headers["content-security-policy"]
    )
    assert visitor.put("/v1/runs/a", json={}).status_code == 401
    assert visitor.delete("/v1/runs/a").status_code == 401
    assert visitor.get("/v1/runs").status_code == 401
    [value] = visitor.cookies.values()
    assert visitor.get("/v1/runs", headers={"authorization": f"Bearer {value}"}).status_code == 401
    assert visitor.post("/score", headers={"origin": "http://example.invalid"}).status_code == 403


def test_a_wrong_token_is_refused_and_not_echoed(visitor, guarded):
    refused = visitor.post("/sign-in", data={"token": "wrong-s3cret"})
    assert (refused.status_code, dict(visitor.cookies)) == (401, {})
    assert "s3cret" not in refused.text + guarded.log
    assert visitor.post("/sign-in", content=b"x" * 20_000).status_code == 413


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [("/runs/a?by=b", "/runs/a?by=b")]
    + [(f"{start}example.invalid", "/") for start in ("//", "/\\", "/\t/", "http://")],
)
def test_signing_in_leads_only_to_this_site(visitor, wanted, reached):
    answer = visitor.post("/sign-in", params={"next": wanted}, data={"token": READ_ONLY})
    assert answer.headers["location"] == reached


def test_a_pass_ends_in_time_and_with_its_own_token(monkeypatch):
    def access(**tokens):
        return Access(Settings.parse({"token": "a", "read_token": "b", **tokens}))

    issued = access().issue_pass("b")
    assert access().honours(issued)
    assert not any(map(access().honours, ["", ".", "é", f"9{issued}", issued[:-1]]))
    assert access(token="c").honours(issued)  # so it says nothing of the full token
    assert not access(token="c").honours(access().issue_pass("a"))
    assert not access(read_token="c").honours(issued)
    later = time.time() + PASS_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not access().honours(issued)


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/runs/absent", 404, "There is no run"),
        ("/runs/<b>", 422, "&lt;b&gt;"),
        ("/runs/flowers?by=dark", 422, "Unknown slice"),
        ("/runs/flowers/rows?label=daisy", 422, "not one of the classes"),
        ("/runs/flowers/rows?limit=x", 422, "whole number"),
        ("/runs/summary/rows", 422, "keep_rows=False"),
        ("/runs/waiting/rows", 200, "None."),
        ("/compare?baseline=flowers&candidate=waiting", 422, "no rows"),
        ("/compare?baseline=summary&candidate=large-1", 200, "Unpaired"),
        ("/compare?baseline=zero&candidate=zero", 200, "∞"),
        ("/registry/similarities/kinds?start=6", 422, "has 6 classes"),
        ("/?over=x", 422, "over must be"),
        ("/?over=time&page=99&sort=x&metric=y&q=%22%00%0A", 200, "No run fits"),
        ("/?over=time", 200, "created, in UTC"),
    ],
)
def test_an_odd_address_gets_a_page_that_says_why(site, path, status, text):
    answer = httpx.get(site.url + path)
    assert (answer.status_code, answer.headers["content-type"][:9]) == (status, "text/html")
    assert text in answer.text
