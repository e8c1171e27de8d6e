"""`/decisions`: what the policies that keep their decisions have decided, and what moderators say of it."""

import asyncio
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import AfterValidator

from trimtab.api.dependencies import MANAGE, UNPINNED, Paged, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import BODY_ERRORS, documented
from trimtab.api.schemas.decisions import COLUMNS, Counts, Decision, Erased, KeptMark, Mark
from trimtab.api.schemas.fields import Items, ShortText, Threshold, UserName
from trimtab.api.tables import csv_stream, negotiate
from trimtab.decisions.decision import Outcome
from trimtab.errors import DecisionNotFound, InvalidRequest, KeyIsPinned, ScopeTooSmall
from trimtab.guards.specs import Role
from trimtab.store.decisions import DecisionFilter

router = APIRouter(
    prefix="/decisions", tags=["Decisions"], route_class=JsonRoute, dependencies=[MANAGE, UNPINNED]
)
_errors = partial(documented, ScopeTooSmall, KeyIsPinned)
_NEAR = 0.1


def _in_utc(moment: datetime) -> datetime:
    if not 1 < moment.year < 9999:
        raise ValueError("is too far from now")
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


_Moment = Annotated[datetime, AfterValidator(_in_utc)]
DecisionId = Annotated[ShortText, Path(alias="id", description="An answer's `decision_id`")]
_Concept = Annotated[ShortText, Path(openapi_examples={"insult": {"value": "insult"}})]


async def _filter(
    policy: ShortText | None = None,
    concept: Annotated[ShortText | None, Query(description="The next three are then about it alone")] = None,
    flagged: bool | None = None,
    near_threshold: Annotated[
        Literal["true", "false"] | Threshold, Query(description="The furthest from it; `true` is 0.1")
    ] = "false",
    marked: bool | None = None,
    since: Annotated[_Moment | None, Query(description="Without a zone, it is in UTC")] = None,
    until: Annotated[_Moment | None, Query(description="The same. It is exclusive")] = None,
    action: Annotated[Outcome | None, Query(description="That of any guard, or else of `concept`")] = None,
    request_id: Annotated[ShortText | None, Query(alias="request")] = None,
    user: UserName | None = None,
    role: Role | None = None,
    position: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    shadow: bool | None = None,
) -> DecisionFilter:
    near = (
        {"true": _NEAR, "false": None}[near_threshold] if isinstance(near_threshold, str) else near_threshold
    )
    return DecisionFilter(
        policy, concept, flagged, near, marked, since, until, action, request_id, user, role, position, shadow
    )


_Which = Annotated[DecisionFilter, Depends(_filter)]


@router.get("", response_model=Items[Decision], responses={200: {"content": {"text/csv": {}}}} | _errors())
def list_decisions(
    service: TheService, paging: Paged, which: _Which, request: Request, response: Response
) -> Items[Decision] | Response:
    """Newest first. With `Accept: text/csv` it is a table, whole unless `limit` is given."""
    as_csv, paging = negotiate(request, paging)
    if as_csv:
        parts = service.decisions.store.in_parts(which, paging)
        return csv_stream(
            "decisions", chain([[COLUMNS]], ([Decision.of(one).cells() for one in its] for its in parts))
        )
    response.headers["Vary"] = "Accept"
    page = service.decisions.all(which, paging)
    return Items(items=[Decision.of(one) for one in page.items], total=page.total)


@router.get("/counts", responses=_errors())
def count_decisions(service: TheService, which: _Which) -> Counts:
    """How many there are for each day, concept and action."""
    count = partial(service.decisions.store.counts, which)
    return Counts.model_validate({"items": count(by_concept=True), "totals": count(by_concept=False)})


@router.delete("", responses=_errors())
async def erase_decisions(
    user: Annotated[UserName, Query(min_length=1, openapi_examples={"user": {"value": "user-17"}})],
    request: Request,
    service: TheService,
) -> Erased:
    """Delete all of one user's decisions under every policy, with the marks on them."""
    if others := request.query_params.keys() - {"user"}:
        raise InvalidRequest(
            f"{min(others)[:40]!a}: this erases all of a user's decisions, and takes only user."
        )
    return Erased(deleted=await service.write_threads.change(partial(service.decisions.store.erase, user)))


@router.get("/marks", responses=_errors())
def list_marks(service: TheService, paging: Paged, concept: ShortText | None = None) -> Items[KeptMark]:
    """Newest first, with those whose decisions have expired."""
    return Items[KeptMark].model_validate(service.decisions.marks(concept, paging))


@router.put("/{id}/marks/{concept}", responses=_errors(*BODY_ERRORS, DecisionNotFound))
async def mark_decision(
    decision_id: DecisionId, concept: _Concept, body: Mark, service: TheService
) -> Decision:
    """Say what the text really is. `POST /concepts` with `from_marks` then learns from it."""
    mark = partial(service.decisions.mark, decision_id, concept, body.positive)
    return Decision.of(await service.write_threads.change(mark))


@router.delete("/{id}/marks/{concept}", status_code=204, responses=_errors(DecisionNotFound))
async def unmark_decision(decision_id: DecisionId, concept: _Concept, service: TheService) -> None:
    """Take a mark back, even if its decision has expired."""
    await service.write_threads.change(partial(service.decisions.unmark, decision_id, concept))


@router.get("/{id}", responses=_errors(DecisionNotFound))
async def get_decision(decision_id: DecisionId, service: TheService) -> Decision:
    """One decision, with its marks."""
    return Decision.of(await asyncio.to_thread(service.decisions.get, decision_id))


@router.delete("/{id}", status_code=204, responses=_errors(DecisionNotFound))
async def delete_decision(decision_id: DecisionId, service: TheService) -> None:
    """Its text and its marks go with it. A version that has learned from it keeps its own copy."""
    await service.write_threads.change(partial(service.decisions.delete, decision_id))
