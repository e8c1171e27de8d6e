"""Every error leaves as `application/problem+json` (RFC 9457), or in OpenAI's or Google's shape."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Literal, TypeAlias

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.types import Scope

from trimtab.errors import (
    BodyTooLarge,
    CannotWrite,
    ComputationFailed,
    ConceptFailed,
    ConceptNotFound,
    ConceptNotReady,
    ContextExceeded,
    DatabaseUnavailable,
    DiskFull,
    EngineStopped,
    ForeignRequest,
    InvalidRequest,
    KeyIsPinned,
    KeyRequired,
    LimitExceeded,
    NoActiveVersion,
    NotJson,
    OtherModel,
    Overloaded,
    PolicyNotFound,
    RateLimited,
    RequestTimeout,
    StageSkipped,
    TrimtabError,
    UnclearFile,
    UnreadableBody,
    UnreadableFile,
    VersionNotFound,
)

_MEDIA_TYPE = "application/problem+json"
_FAULTS_SHOWN = 10
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPENAI_CODES = {"context_exceeded": "context_length_exceeded", "policy_not_found": "model_not_found"}
_GOOGLE_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}

Protocol: TypeAlias = Literal["openai", "google"]
_PREFIXES: dict[str, Protocol] = {"v1": "openai", "v1alpha1": "google", "$discovery": "google"}

BODY_ERRORS = (UnreadableBody, BodyTooLarge, NotJson, LimitExceeded, RequestTimeout, Overloaded)
FILE_ERRORS = (UnreadableFile, UnclearFile, DiskFull)
LOOKUP_ERRORS = (ConceptNotFound, VersionNotFound)
READINESS_ERRORS = (ConceptNotReady, StageSkipped, ConceptFailed)
INFERENCE_ERRORS = (
    *BODY_ERRORS,
    *LOOKUP_ERRORS,
    *READINESS_ERRORS,
    NoActiveVersion,
    OtherModel,
    ComputationFailed,
    ContextExceeded,
    EngineStopped,
)
STEERING_ERRORS = (*INFERENCE_ERRORS, CannotWrite, PolicyNotFound, KeyIsPinned)


class Problem(BaseModel):
    """An error. Some add fields, such as `near_matches`, `progress` or `limit`."""

    model_config = ConfigDict(extra="allow")

    title: str
    status: int
    code: str = Field(description="Stable; for programs")
    detail: str = Field(description="What to change; for people")

    @classmethod
    def of(cls, error: TrimtabError) -> "Problem":
        title = HTTPStatus(error.status).phrase
        return cls(title=title, status=error.status, code=error.code, detail=error.detail, **error.facts)


class OpenAiError(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class OpenAiProblem(BaseModel):
    """An error under `/v1`."""

    error: OpenAiError

    @classmethod
    def of(cls, problem: Problem) -> "OpenAiProblem":
        kind = (
            "server_error"
            if problem.status >= 500
            else _OPENAI_TYPES.get(problem.status, "invalid_request_error")
        )
        param, code = getattr(problem, "field", None), _OPENAI_CODES.get(problem.code, problem.code)
        return cls(error=OpenAiError(message=problem.detail, type=kind, param=param, code=code))


class GoogleError(BaseModel):
    code: int
    message: str
    status: str
    details: list[dict[str, str]]


class GoogleProblem(BaseModel):
    """An error in Perspective's protocol."""

    error: GoogleError

    @classmethod
    def of(cls, problem: Problem) -> "GoogleProblem":
        detail = {
            "@type": "type.googleapis.com/google.commentanalyzer.v1alpha1.Error",
            "errorType": getattr(problem, "errorType", problem.code.upper()),
        }
        code, status = (
            _foreign_status(problem.status),
            _GOOGLE_STATUSES.get(problem.status, "INVALID_ARGUMENT"),
        )
        return cls(error=GoogleError(code=code, message=problem.detail, status=status, details=[detail]))


_ENVELOPES: dict[Protocol, type[OpenAiProblem | GoogleProblem]] = {
    "openai": OpenAiProblem,
    "google": GoogleProblem,
}


def protocol_of(scope: Scope) -> Protocol | None:
    """The other service's protocol that a request's path belongs to, if any."""
    return _PREFIXES.get(scope["path"].removeprefix("/").partition("/")[0])


def answer(error: TrimtabError, scope: Scope) -> Response:
    """Build the HTTP response for an error, in the shape that the request's path calls for."""
    headers = {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    if isinstance(error, KeyRequired):
        # Google's client cannot parse a challenge without a parameter.
        headers["WWW-Authenticate"] = 'Bearer realm="trimtab"' if protocol_of(scope) == "google" else "Bearer"
    if isinstance(error, RequestTimeout):
        headers["Connection"] = "close"
    return _response(Problem.of(error), headers, scope)


def _response(problem: Problem, headers: Mapping[str, str], scope: Scope) -> Response:
    if not (protocol := protocol_of(scope)):
        return Response(json.dumps(problem.model_dump()), problem.status, headers, _MEDIA_TYPE)
    if problem.status == 409 and "Retry-After" not in headers:  # OpenAI's clients would try any 409 again
        headers = {**headers, "X-Should-Retry": "false"}
    body = json.dumps(_ENVELOPES[protocol].of(problem).model_dump())
    return Response(body, _foreign_status(problem.status), headers, "application/json")


def _foreign_status(status: int) -> int:
    return 400 if status == 422 else status


def documented(
    *errors: type[TrimtabError], public: bool = False, protocol: Protocol | None = None
) -> dict[int | str, dict[str, Any]]:
    """Build a route's `responses` from the errors that it can raise, beside those that any route can.

    Each error's docstring is published as its description.
    """
    keyed = () if public else (KeyRequired, RateLimited, DatabaseUnavailable)
    lines = defaultdict(list)
    for error in dict.fromkeys((*errors, *keyed, ForeignRequest, InvalidRequest)):
        status = _foreign_status(error.status) if protocol else error.status
        code = _OPENAI_CODES.get(error.code, error.code) if protocol == "openai" else error.code
        lines[status].append(f"`{code}`: {error.__doc__}")
    content = {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    shape: dict[str, Any] = {"model": _ENVELOPES[protocol]} if protocol else {"content": content}
    found: dict[int | str, dict[str, Any]] = {
        status: {"description": "\n\n".join(lines[status])} | shape for status in sorted(lines)
    }
    # Without it, FastAPI would list a 422 of its own, which is never sent.
    return found | {"default": {"description": "Any other error"} | shape} if protocol else found


def answer_errors_as_problems(app: FastAPI) -> None:
    """Install the handlers that give every error, FastAPI's included, the same shape."""

    @app.exception_handler(TrimtabError)
    async def ours(request: Request, error: TrimtabError) -> Response:
        return answer(error, request.scope)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return answer(
                NotJson("Send JSON, with the header 'Content-Type: application/json'."), request.scope
            )
        faults = [_describe(fault) for fault in error.errors()[:_FAULTS_SHOWN]]
        if more := len(error.errors()) - len(faults):
            faults.append(f"And {more} more.")
        field = _field(error.errors()[0])
        return answer(InvalidRequest(" ".join(faults), **({"field": field} if field else {})), request.scope)

    @app.exception_handler(HTTPException)
    async def http(request: Request, error: HTTPException) -> Response:
        cause, status = error.__cause__, HTTPStatus(error.status_code)
        if isinstance(cause, TrimtabError):  # FastAPI wraps whatever is raised while it reads the body
            return answer(cause, request.scope)
        if cause:
            return answer(UnreadableBody(f"The body is not JSON that can be read: {cause}."), request.scope)
        detail = f"There is no {request.method} {request.url.path}. /docs lists the routes."
        problem = Problem(title=status.phrase, status=status.value, code=status.name.lower(), detail=detail)
        return _response(problem, error.headers or {}, request.scope)

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> Response:
        return answer(TrimtabError("The server failed; its log has the cause."), request.scope)


_UNION_MEMBER = re.compile(r"(function-\w+|list|dict)\[.*\]|constrained-\w+")  # as pydantic names one


def _field(fault: Mapping[str, Any]) -> str:
    """Spell the place of a validation fault, as in `guards[0].concept`."""
    path = () if fault["type"] == "json_invalid" else fault["loc"][1:]
    path = [step for step in path if not _UNION_MEMBER.fullmatch(str(step))]
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in path).lstrip(".")


def _describe(fault: Mapping[str, Any]) -> str:
    """Describe a validation fault by its field. The value is left out: it may be huge, or not even text."""
    if fault["type"] == "json_invalid":
        return f"The body is not valid JSON: {fault['ctx']['error']}, at character {fault['loc'][1]}."
    reasons = {
        "extra_forbidden": "there is no such field",
        "string_unicode": "holds a lone surrogate, which is half of a character",
    }
    reason = reasons.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    return f"{_field(fault) or fault['loc'][0]}: {reason}."
