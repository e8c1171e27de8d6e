"""Every error that Trimtab raises on purpose.

A class carries its HTTP status and its stable code. The docstring of an error that a route lists is published
in the OpenAPI document.
"""

from typing import Any, ClassVar


class TrimtabError(Exception):
    """The server failed; its log has the cause."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"
    retry_after: int | None = None

    def __init__(self, detail: str, **facts: object) -> None:
        """Make an error whose `detail` tells a person what to change; `facts` are fields for programs."""
        super().__init__(detail)
        self.detail = detail
        self.facts = facts


class StartupError(TrimtabError):
    """The settings name a model, device or database that cannot be used."""


class UnusableGpu(StartupError):
    """There is a GPU, but the installed torch cannot compute on it."""


class ComputationFailed(TrimtabError):
    """The model could not compute this request."""

    code = "computation_failed"


class OutputNotFinite(ComputationFailed):
    """The model's output held NaN or infinity, as it can under too strong an intervention."""

    def __init__(self) -> None:
        super().__init__("The model's output is not finite. Use a lower strength or k.")


class OutOfMemory(ComputationFailed):
    """The device ran out of memory while it computed this request."""

    def __init__(self) -> None:
        super().__init__("The device ran out of memory. Lower TRIMTAB_MAX_BATCH or TRIMTAB_CACHE_TOKENS.")


class UnreadableBody(TrimtabError):
    """The body is not UTF-8, or is a broken form."""

    status, code = 400, "bad_request"


class KeyRequired(TrimtabError):
    """The key is missing, unknown or revoked."""

    status, code = 401, "key_required"


class ScopeTooSmall(TrimtabError):
    """The route needs a key with the scope `manage`."""

    status, code = 403, "scope_too_small"


class KeyIsPinned(TrimtabError):
    """The key is pinned to a policy, and this could get round it."""

    status, code = 403, "key_is_pinned"


class ForeignRequest(TrimtabError):
    """There are no keys yet, and the `Host` or `Origin` header names another site."""

    status, code = 403, "foreign_request"


class ConceptNotFound(TrimtabError):
    """No concept has this name."""

    status, code = 404, "concept_not_found"


class VersionGone(ConceptNotFound):
    """A version was deleted after a request had found it."""

    def __init__(self) -> None:
        super().__init__("A concept in this request has just been deleted.")


class VersionNotFound(TrimtabError):
    """The concept has no such version."""

    status, code = 404, "version_not_found"


class ContrastNotFound(TrimtabError):
    """No built-in contrast has this name."""

    status, code = 404, "contrast_not_found"


class PolicyNotFound(TrimtabError):
    """No policy has this name."""

    status, code = 404, "policy_not_found"


class AuditNotFound(TrimtabError):
    """No audit has this id."""

    status, code = 404, "audit_not_found"


class ScanNotFound(TrimtabError):
    """No scan has this id."""

    status, code = 404, "scan_not_found"


class DecisionNotFound(TrimtabError):
    """No decision has this id, or it has expired."""

    status, code = 404, "decision_not_found"


class RequestTimeout(TrimtabError):
    """The body stopped arriving."""

    status, code = 408, "request_timeout"


class AuditNotReady(TrimtabError):
    """The audit has not finished."""

    status, code, retry_after = 409, "audit_not_ready", 2


class AuditFailed(TrimtabError):
    """The audit failed, and has no results."""

    status, code = 409, "audit_failed"


class ScanNotReady(TrimtabError):
    """The scan has not finished."""

    status, code, retry_after = 409, "scan_not_ready", 2


class ScanFailed(TrimtabError):
    """The scan failed, and has no results."""

    status, code = 409, "scan_failed"


class ConceptNotReady(TrimtabError):
    """The version's job has not finished."""

    status, code, retry_after = 409, "concept_not_ready", 2


class ConceptDamaged(ConceptNotReady):
    """What was stored for the version is damaged, and its job has been queued again."""

    def __init__(self, reference: object) -> None:
        super().__init__(
            f"What was stored for {reference} was damaged, and is being learned again from its sentences. "
            f"GET /concepts/{reference}?wait=120 answers when it is ready.",
            progress=0.0,
        )


class NoPile(TrimtabError):
    """The concept has no unlabelled texts."""

    status, code = 409, "no_pile"

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} has no pile. To give it one, POST /concepts with base and unlabelled.")


class BaseUndecided(ConceptNotReady):
    """A correction would build on a version that is yet to be found good enough, or to be taught."""

    def __init__(self, reference: Any, why: str) -> None:
        super().__init__(
            f"{reference} {why}. "
            f"Send these again once GET /concepts/{reference}?wait=600&until=detector has answered.",
            progress=0.0,
        )
        self.reference = reference


class StageSkipped(TrimtabError):
    """The version has a detector only, and the request needs its experts or its levels."""

    status, code = 409, "no_steering"


class ConceptFailed(TrimtabError):
    """The version's job failed."""

    status, code = 409, "concept_failed"


class NoActiveVersion(TrimtabError):
    """None of the concept's versions has been made active."""

    status, code = 409, "no_active_version"


class ConceptInUse(TrimtabError):
    """A policy, or a scan or an audit that has not finished, uses the concept."""

    status, code = 409, "concept_in_use"


class PolicyInUse(TrimtabError):
    """A key is pinned to the policy."""

    status, code = 409, "policy_in_use"


class OtherModel(TrimtabError):
    """The version belongs to other weights than the ones being served."""

    status, code = 409, "other_model"


class BodyTooLarge(TrimtabError):
    """The body is larger than the limit."""

    status, code = 413, "body_too_large"


class NotJson(TrimtabError):
    """The body was not sent as `application/json`, or as a form where a route takes files."""

    status, code = 415, "unsupported_media_type"


class InvalidRequest(TrimtabError):
    """A field is missing, unknown or wrong."""

    status, code = 422, "invalid_request"


class UnsupportedParameter(TrimtabError):
    """Trimtab cannot honour one of OpenAI's parameters at any value but its default."""

    status, code = 422, "unsupported_parameter"


class NotOnVllm(UnsupportedParameter):
    """The served model runs in vLLM, where this cannot be done."""

    def __init__(self, field: str, why: str) -> None:
        super().__init__(f"{field}: the model runs in vLLM, and {why}.", field=field)

    @classmethod
    def for_balance(cls, field: str = "balance") -> "NotOnVllm":
        return cls(field, "no token can be drawn again there. Use the interventions that an audit proposes")


class NoGuards(TrimtabError):
    """No policy gives a guard to check the text with."""

    status, code = 422, "no_guards"


class UnreadableFile(TrimtabError):
    """The file is damaged, empty, or not in its format or encoding."""

    status, code = 422, "unreadable_file"


class UnclearFile(TrimtabError):
    """The file can be read in several ways. `field` names what to set, and `found` lists its values."""

    status, code = 422, "unclear_file"


class LimitExceeded(TrimtabError):
    """A field is past one of the limits in `GET /info`."""

    status, code = 422, "limit_exceeded"


class ContextExceeded(TrimtabError):
    """The text does not fit in the model's context."""

    status, code = 422, "context_exceeded"

    def __init__(self, context: int, detail: str, **facts: object) -> None:
        # LiteLLM and other clients know this error by OpenAI's words, and not by its code.
        opening = f"This model's maximum context length is {context} tokens."
        super().__init__(f"{opening} {detail}", **facts, context_length=context)


class CannotWrite(TrimtabError):
    """The server has no model that writes: its model is an encoder, or it has none."""

    status, code = 422, "cannot_write"


class TooManyJobs(TrimtabError):
    """Too many uploads, audits and scans are waiting."""

    status, code, retry_after = 429, "too_many_jobs", 30


class RateLimited(TrimtabError):
    """The key has made too many requests in this minute."""

    status, code = 429, "rate_limited"

    def __init__(self, limit: int, seconds: int) -> None:
        super().__init__(f"This key may make {limit} requests a minute. Wait {seconds} s.", limit=limit)
        self.retry_after = seconds


class UpstreamFailed(TrimtabError):
    """The upstream cannot be reached, broke off, or did not answer in OpenAI's protocol."""

    status, code = 502, "upstream_failed"


class UpstreamTimeout(TrimtabError):
    """The upstream was silent for too long."""

    status, code = 504, "upstream_timeout"


class Overloaded(TrimtabError):
    """The engine's queue is full, or too many large requests are under way."""

    status, code, retry_after = 503, "overloaded", 1


class EngineStopped(TrimtabError):
    """The engine has failed or is shutting down."""

    status, code = 503, "engine_stopped"


class DatabaseUnavailable(TrimtabError):
    """The database does not answer, is busy, or cannot store anything: `detail` says which."""

    status, code, retry_after = 503, "database_unavailable", 5


class DiskFull(TrimtabError):
    """The server has no room for an upload's temporary file."""

    status, code, retry_after = 503, "disk_full", 30


def check_limit(what: str, count: int, limit: int) -> None:
    """Raise `LimitExceeded` if `count` is past `limit`. `what` names the thing counted, for the message."""
    if count > limit:
        raise LimitExceeded(f"{what}: {count} is past the limit of {limit}.", limit=limit)
