"""The database's schema. The migrations build it, and a test checks that the two agree."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


class _Moment(sa.TypeDecorator[datetime]):
    """A timestamp that is always read in UTC. SQLite keeps no zone, and PostgreSQL uses the server's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


def _version_key() -> sa.Column[int]:
    return sa.Column("version_id", sa.ForeignKey("versions.id", ondelete="CASCADE"), primary_key=True)


def _job_key() -> sa.Column[int]:
    """The column by which a row names the job that makes it. Several rows may name one job."""
    return sa.Column("job_id", sa.ForeignKey("jobs.id"), index=True)


# Jobs of every kind. The rows that a job works on hold its id, so a new kind needs no change here.
jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),  # for the log
    sa.Column("fingerprint", sa.Text, nullable=False),  # only a worker with these weights runs it
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("progress", sa.Double, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("error", sa.Text),
    sa.Column("priority", sa.Integer, nullable=False, server_default="2"),
    sa.Column("precedence", sa.Integer),  # within a priority, the highest goes first, and then the oldest
    # In seconds since 1970. It counts only while the job is running.
    sa.Column("lease_until", sa.Double, nullable=False, server_default="0"),
    sqlite_autoincrement=True,
)

# A name's row outlives its versions, so no number is used twice and a deleted starter stays deleted.
concepts = sa.Table(
    "concepts",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("last_version", sa.Integer, nullable=False),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.ForeignKey("concepts.name"), nullable=False),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("created_at", _Moment, nullable=False),
    _job_key(),
    # What it is made from
    sa.Column("kind", sa.Text, nullable=False, server_default="learned"),
    sa.Column("config", sa.JSON),
    sa.Column("digest", sa.Text, nullable=False),  # of its sentences
    sa.Column("steering", sa.Boolean, nullable=False, server_default=sa.true()),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("reader", sa.Text, nullable=False, server_default=""),
    sa.Column("reader_fingerprint", sa.Text, nullable=False, server_default=""),
    # A ticket is a rising number that a request draws when it is accepted, so that the order in which jobs
    # end does not decide which version is active.
    sa.Column("ticket", sa.Integer),  # of its upload
    sa.Column("activation", sa.Integer),  # of the request that made it active
    sa.Column("adjusted", sa.Integer),  # of the last change to its threshold
    sa.Column("activate_when_ready", sa.Boolean, nullable=False),
    sa.Column("batch", sa.Integer),  # the same for versions that were uploaded together, and share readings
    sa.Column("policy", sa.Text),  # that is to guard against it once its detector is stored
    sa.Column("summary", sa.JSON, nullable=False, server_default="{}"),  # all that no query asks about
    sa.UniqueConstraint("name", "number"),
    # It holds all that decides what a name means and which ticket is next, since rows are large.
    sa.Index(
        "ix_versions_standing",
        "name",
        "fingerprint",
        "reader_fingerprint",
        "activation",
        "number",
        "ticket",
        "adjusted",
    ),
    sqlite_autoincrement=True,  # caches and running jobs hold ids, so a deleted one must not come back
)

PRECEDENCE = versions.c.activation.desc().nulls_last(), versions.c.number.desc()
"""Of a name's versions for one model, the bare name means the first in this order."""
_ACTIVATION = sa.func.coalesce(versions.c.activation, -1)
_WAITS = versions.c.activate_when_ready & jobs.c.status.in_(("queued", "running"))
STANDING = sa.case((_WAITS & (versions.c.ticket > _ACTIVATION), versions.c.ticket), else_=_ACTIVATION)
"""The ticket with which a version is active, or will be once its job ends, or else -1. It needs `jobs`."""

sentences = sa.Table(
    "sentences",
    metadata,
    _version_key(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("positive", sa.Boolean, nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("used", sa.Boolean, nullable=False),
    sa.Column("held_out_score", sa.Double),
)

experts = sa.Table(
    "experts",
    metadata,
    _version_key(),
    sa.Column("rank", sa.Integer, primary_key=True),
    sa.Column("layer", sa.Text, nullable=False),
    sa.Column("unit", sa.Integer, nullable=False),
    sa.Column("ap", sa.Double, nullable=False),
    sa.Column("auroc", sa.Double, nullable=False),
    sa.Column("on_mean", sa.Double, nullable=False),
)


def _tensors(name: str, *keys: sa.Column[Any]) -> sa.Table:
    """A table of safetensors, each with its SHA-256."""
    blob, checksum = (
        sa.Column("tensors", sa.LargeBinary, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
    )
    return sa.Table(name, metadata, *keys, blob, checksum)


detectors, statistics = _tensors("detectors", _version_key()), _tensors("statistics", _version_key())
# Of the sentences that no other version of the concept had read, some hundreds to a row.
readings = _tensors("readings", _version_key(), sa.Column("position", sa.Integer, primary_key=True))

# A lot is the texts that one upload added to a pile. A version's pile is all of its lots. Versions and
# concepts share a lot, which goes when the last of them does.
lots = sa.Table(
    "lots",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("size", sa.Integer, nullable=False),
)


def _lot_key() -> sa.Column[str]:
    return sa.Column("lot", sa.ForeignKey("lots.digest", ondelete="CASCADE"), primary_key=True)


piles = sa.Table("piles", metadata, _version_key(), _lot_key())

lot_parts = sa.Table(  # a few texts, each with how often it occurs
    "lot_parts",
    metadata,
    _lot_key(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("texts", sa.JSON, nullable=False),
)

lot_readings = _tensors(  # of one part
    "lot_readings",
    _lot_key(),
    sa.Column("reader_fingerprint", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
)

questions = sa.Table("questions", metadata, _version_key(), sa.Column("questions", sa.JSON, nullable=False))

audits = sa.Table(
    "audits",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("contrast", sa.JSON, nullable=False),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("created_at", _Moment, nullable=False),
    sa.Column("summary", sa.JSON),
    sa.Column("prompts", sa.JSON, nullable=False),
    sa.Column("policy", sa.Text),
    sa.Column("interventions", sa.JSON, nullable=False, server_default="[]"),
    _job_key(),
    sa.Column("kind", sa.Text, nullable=False, server_default="parity"),
    sa.Column("report", sa.JSON),
    sa.Column("calls", sa.Integer, nullable=False, server_default="0"),  # to the upstream
)

audit_answers = sa.Table(  # an upstream's, until the audit has its results
    "audit_answers",
    metadata,
    sa.Column("audit_id", sa.ForeignKey("audits.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("prompt", sa.Integer, primary_key=True),
    sa.Column("sample", sa.Integer, primary_key=True),
    sa.Column("text", sa.Text, nullable=False),
)

policies = sa.Table(
    "policies",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("policy", sa.JSON, nullable=False),
    sa.Column("created_at", _Moment, nullable=False),
    sa.Column("starter", sa.Boolean, nullable=False, server_default=sa.false()),  # until a user writes it
)

audit_results = sa.Table(
    "audit_results",
    metadata,
    sa.Column("audit_id", sa.ForeignKey("audits.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("result", sa.JSON, nullable=False),
)

scans = sa.Table(
    "scans",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("created_at", _Moment, nullable=False),
    sa.Column("policy", sa.Text),
    sa.Column("concepts", sa.JSON, nullable=False),
    sa.Column("layout", sa.JSON, nullable=False),
    sa.Column("summary", sa.JSON),
    _job_key(),
)

scan_parts = sa.Table(  # a file's rows from `start` to `stop`, with their scores once those are known
    "scan_parts",
    metadata,
    sa.Column("scan_id", sa.ForeignKey("scans.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("start", sa.Integer, primary_key=True),
    sa.Column("stop", sa.Integer, nullable=False),
    sa.Column("scores", sa.JSON),
    sa.Column("content", sa.Text, nullable=False),
)

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("created_at", _Moment, nullable=False, index=True),
    sa.Column("expires_at", _Moment, nullable=False, index=True),
    sa.Column("policy", sa.Text, nullable=False),
    sa.Column("key", sa.Text),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("request", sa.Text, index=True),
    sa.Column("user", sa.Text, index=True),
    sa.Column("role", sa.Text),
    sa.Column("position", sa.Integer),
    sa.Column("shadow", sa.Boolean, nullable=False, server_default=sa.false()),
)

guard_scores = sa.Table(  # each guard's part in a decision
    "guard_scores",
    metadata,
    sa.Column("decision_id", sa.ForeignKey("decisions.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("concept", sa.Text, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("threshold", sa.Double, nullable=False),
    sa.Column("score", sa.Double, nullable=False),
    sa.Column("flagged", sa.Boolean, nullable=False),
    sa.Column("spans", sa.JSON, nullable=False),
    sa.Column("action", sa.Text, nullable=False, server_default="passed"),
)

marks = sa.Table(  # what moderators have said. A mark stays when its decision expires.
    "marks",
    metadata,
    sa.Column("decision_id", sa.Text, primary_key=True),
    sa.Column("concept", sa.Text, primary_key=True, index=True),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("positive", sa.Boolean, nullable=False),
    sa.Column("marked_at", _Moment, nullable=False),
    sa.Column("overruled", sa.Boolean, nullable=False),
    sa.Column("user", sa.Text, index=True),  # of its decision, so that it is erased with that user's
)

carried = sa.Table(  # the models that a version has been carried over to, so that it happens once
    "carried", metadata, _version_key(), sa.Column("fingerprint", sa.Text, primary_key=True)
)

api_keys = sa.Table(  # a revoked key's row stays, so that revoking the last one does not open the server
    "api_keys",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("created_at", _Moment, nullable=False),
    sa.Column("revoked_at", _Moment),
    sa.Column("policy", sa.Text),
)

negative_pools = sa.Table(
    "negative_pools",
    metadata,
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("passages", sa.JSON, nullable=False),
)

# One row, which gets a new value in each transaction that may change a version or a policy.
stamps = sa.Table("stamps", metadata, sa.Column("stamp", sa.Text, primary_key=True))
