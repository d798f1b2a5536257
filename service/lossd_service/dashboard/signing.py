"""Signing in: the token is typed once, and traded for a pass that opens the pages alone."""

import re
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from lossd.errors import TooLarge, Unauthorized
from lossd_service.dashboard.links import address
from lossd_service.dashboard.responses import page
from lossd_service.gate import Gate, Visit
from lossd_service.gate.access import PASS_SECONDS, Access
from lossd_service.http.body import RequestBody

_LONGEST_FORM = 16 << 10
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def refusal(access: Access, request: Request) -> Response | None:
    """Sends a browser without a pass to sign in. Anything else needs a token, as elsewhere."""
    request.scope["signed_in"] = access.honours(request.cookies.get(_cookie(request), ""))
    if request.scope["signed_in"]:
        return None
    try:
        access.check_token(request.headers.get("authorization"), writes=False)
    except Unauthorized:
        if "text/html" not in request.headers.get("accept", ""):
            raise
        here = b"?".join(filter(None, [request.scope["raw_path"], request.scope["query_string"]]))
        wanted = here.decode("latin-1") if request.method == "GET" else "/"
        return RedirectResponse(address("/sign-in", next=None if wanted == "/" else wanted), 303)
    return None


async def sign_in(gate: Gate, request: Request) -> Response:
    visit: Visit = request.scope["visit"]
    visit.operation = "sign_in"
    wanted = request.query_params.get("next", "/")
    wanted = wanted if _OWN_PAGE.fullmatch(wanted) else "/"
    onward, access = RedirectResponse(wanted, 303), gate.access
    if not access.needs_token:
        return onward
    if request.method != "POST":
        known = access.honours(request.cookies.get(_cookie(request), ""))
        return onward if known else page(request, "sign_in.html", wanted=wanted, refused=False)

    body = RequestBody(request, visit, gate.operations.settings.stall_seconds)
    if body.length is None or body.length > _LONGEST_FORM:
        raise TooLarge(f"The sign-in form needs a length of at most {_LONGEST_FORM:,} bytes.")
    await body.prefetch()
    body.readinto(form := memoryview(bytearray(body.length)))
    token = parse_qs(str(form, "latin-1")).get("token", [""])[0]
    try:
        access.check_token(f"Bearer {token}", writes=False)
    except Unauthorized:
        return page(request, "sign_in.html", 401, wanted=wanted, refused=True)
    return _with_cookie(request, onward, access.issue_pass(token), PASS_SECONDS)


async def sign_out(request: Request) -> Response:
    return _with_cookie(request, RedirectResponse("/sign-in", 303), "", 0)


def _with_cookie(request: Request, response: Response, value: str, seconds: int) -> Response:
    # Behind a proxy that ends TLS, only the browser knows that the site is secure.
    secure = request.headers.get("origin", request.url.scheme).startswith("https")
    name = _cookie(request)
    response.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="strict")
    return response


def _cookie(request: Request) -> str:
    """Cookies ignore ports, so two servers on one host would overwrite each other's."""
    port = re.search(r":([0-9]+)$", request.headers.get("host", ""))
    return f"lossd-{port[1]}" if port else "lossd"
