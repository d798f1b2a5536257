"""What kind of body a request has."""

from collections.abc import Mapping
from typing import Any, Literal

from starlette.exceptions import HTTPException

from lossd.api import Operation
from lossd.api.evaluation import EVALUATE
from lossd.api.files import EVALUATE_FILE
from lossd.errors import brief
from lossd.transports.http_format import JSON, SAFETENSORS

OCTETS = "application/octet-stream"
TAKE_FILES = (EVALUATE, EVALUATE_FILE)
FILE_OPTIONS = EVALUATE_FILE.options.model_fields.keys() - EVALUATE.options.model_fields.keys()


def body_kind(
    operation: Operation[Any, Any], headers: Mapping[str, str], query: Mapping[str, Any]
) -> Literal["json", "tensors", "file"]:
    """A file is a user's own, as it lies on their disk; the others hold a request's arguments."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "Send the body without a Content-Encoding.")
    if media_type.startswith("multipart/"):
        raise HTTPException(
            415, "Send the body by itself, not in a form: curl --data-binary @FILE."
        )
    if operation is EVALUATE and not FILE_OPTIONS.isdisjoint(query):
        return "file"
    if media_type == JSON or media_type.endswith("+json"):
        return "json"
    if media_type.endswith("safetensors"):
        return "tensors"
    if operation in TAKE_FILES:
        return "file"
    if media_type == OCTETS:
        return "tensors"
    raise HTTPException(
        415, f"Content-Type must be {JSON} or {SAFETENSORS}, not {brief(media_type)}."
    )
