"""Read concepts: their versions, sentences and experts."""

from collections.abc import Iterator
from itertools import count, starmap
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from trimtab.detection.kinds.protocol import Recipe
from trimtab.detection.measures.lineage import Scored
from trimtab.errors import VersionGone
from trimtab.experts.ranking import Expert
from trimtab.sentences.labelled import Labelled, Sentence
from trimtab.store.database import Database
from trimtab.store.models import Models
from trimtab.store.paging import Page, Paging, read_page, select_record
from trimtab.store.records import Version
from trimtab.store.stages import HAS_DETECTOR
from trimtab.store.tables import PRECEDENCE, STANDING, concepts, experts, jobs, sentences, versions

_AT_ONCE = 5000  # sentences
_NAME: sa.BindParameter[str] = sa.bindparam("name")
_VERSION = TypeAdapter(Version)


class Catalogue:
    """Reads concepts for a process with these models.

    Other models' versions are found too, but are never active. Reading a version's sentences raises
    `VersionGone` if it has been deleted meanwhile.
    """

    def __init__(self, database: Database, models: Models) -> None:
        self.database = database
        self._models = models
        self._of_each_name = self._meant_id(concepts.c.name)
        self._any = self._select(self._of_each_name).join(concepts, concepts.c.name == versions.c.name)
        self._named = self._select(meant := self._meant_id(_NAME)).where(versions.c.name == _NAME)
        self._bare = self._select(meant).where(versions.c.id == meant)
        self._numbered = self._named.where(versions.c.number == sa.bindparam("number"))

    def _meant_id(self, name: sa.ColumnElement[str]) -> sa.ScalarSelect[int]:
        """A bare name means its active version, or else its newest. Those for these models go first."""
        order = self._models.own_versions.desc(), self._models.readable_versions.desc(), *PRECEDENCE
        query = sa.select(versions.c.id).where(versions.c.name == name).order_by(*order)
        return query.limit(1).correlate(concepts).scalar_subquery()

    def _select(self, meant: sa.ColumnElement[int]) -> sa.Select[*tuple[Any, ...]]:
        active = sa.and_(
            self._models.own_versions, versions.c.activation.is_not(None), versions.c.id == meant
        )
        return sa.select(
            *(column for column in versions.c if column is not versions.c.config),
            *jobs.c["status", "progress", "error"],
            HAS_DETECTOR.label("has_detector"),
            active.label("active"),
        ).join_from(versions, jobs)

    def find(self, name: str, number: int | None = None) -> Version | None:
        """Find a version by its number, or without one the version that the bare name means."""
        return self._one(self._bare if number is None else self._numbered, name=name, number=number)

    def latest(self, name: str) -> Version | None:
        """Find the version that will be active once the jobs so far have ended, if any will."""
        latest = latest_id(self._models, name).scalar_subquery()
        return self._one(self._named.where(versions.c.id == latest), name=name)

    def meant(self, names: frozenset[str]) -> dict[str, Version]:
        """Find the versions that some bare names mean, as of one moment."""
        with self.database.read() as connection:
            rows = [connection.execute(self._bare, {"name": name}).first() for name in names]
        return {row.name: _version(**row._asdict()) for row in rows if row}

    def _one(self, query: sa.Select[*tuple[Any, ...]], **values: object) -> Version | None:
        with self.database.read() as connection:
            row = connection.execute(query, values).first()
        return None if row is None else _version(**row._asdict())

    def recipe(self, version_id: int) -> Recipe:
        """Read a version's kind and configuration, or raise `VersionGone`."""
        with self.database.read() as connection:
            if row := connection.execute(select_record(versions, Recipe).filter_by(id=version_id)).first():
                return Recipe(*row)
        raise VersionGone

    def names(self) -> list[str]:
        with self.database.read() as connection:
            return list(connection.scalars(sa.select(versions.c.name).distinct()))

    def concepts(self, paging: Paging, newest: bool = False) -> Page[Version]:
        """List, for each name, the version that the bare name means, or else its newest."""
        its = (
            sa.select(sa.func.max(versions.c.id))
            .where(versions.c.name == concepts.c.name)
            .correlate(concepts)
        )
        present = sa.exists().where(versions.c.name == concepts.c.name)
        which = (
            sa.select(its.scalar_subquery() if newest else self._of_each_name)
            .select_from(concepts)
            .where(present)
        )
        page = which.order_by(concepts.c.name).limit(paging.limit).offset(paging.offset).correlate(None)
        with self.database.read() as connection:
            total = connection.execute(
                sa.select(sa.func.count()).select_from(concepts).where(present)
            ).scalar_one()
            rows = connection.execute(self._any.where(versions.c.id.in_(page)).order_by(versions.c.name))
            return Page([_version(**row._asdict()) for row in rows], total)

    def versions(self, name: str, paging: Paging) -> Page[Version]:
        return read_page(
            self.database, self._named.params(name=name).order_by(versions.c.number), paging, _version
        )

    def of_job(self, job_id: int) -> list[Version]:
        """List the versions that a job learns."""
        query = self._any.where(versions.c.job_id == job_id).order_by(versions.c.id)
        return read_page(self.database, query, Paging(), _version).items

    def sentences(
        self, version_id: int, paging: Paging, *, mistakes_first: bool = False, only_used: bool = False
    ) -> Page[Sentence]:
        """List a version's sentences, in the order in which they were stored.

        `mistakes_first` orders them by how far the held-out score is from the label instead. `only_used`
        keeps those that were sampled for ranking.
        """
        query = select_record(sentences, Sentence).filter_by(version_id=version_id)
        if only_used:
            query = query.filter_by(used=True)
        if mistakes_first:
            score = sentences.c.held_out_score
            query = query.order_by(sa.case((sentences.c.positive, score), else_=1 - score).nulls_last())
        page = read_page(self.database, query.order_by(sentences.c.position), paging, Sentence)
        self._check_present(version_id)
        return page

    def labelled(self, version_id: int) -> list[Labelled]:
        """Read all of a version's sentences, in their order, for another version to build on."""
        query = sa.select(*sentences.c["text", "positive", "source"]).filter_by(version_id=version_id)
        with self.database.read() as connection:
            rows = connection.execute(
                query.order_by(sentences.c.position).execution_options(yield_per=_AT_ONCE)
            )
            found: list[Labelled] = [(text, positive, source) for text, positive, source in rows]
        self._check_present(version_id)
        return found

    def each_sentence(self, version_id: int) -> Iterator[Sentence]:
        """Yield a version's sentences in their order, without holding them all, or a connection."""
        query = (
            select_record(sentences, Sentence).filter_by(version_id=version_id).order_by(sentences.c.position)
        )
        for start in count(0, _AT_ONCE):
            with self.database.read() as connection:
                if not (
                    rows := connection.execute(
                        query.where(sentences.c.position >= start).limit(_AT_ONCE)
                    ).all()
                ):
                    break
            yield from starmap(Sentence, rows)
        self._check_present(version_id)

    def held_out(self, version_id: int) -> dict[str, Scored]:
        """Read the sentences that have a held-out score."""
        query = sa.select(*sentences.c["text", "positive", "held_out_score", "source"])
        query = query.filter_by(version_id=version_id)
        with self.database.read() as connection:
            rows = connection.execute(query.where(sentences.c.held_out_score.is_not(None)))
            return {text: (positive, score, source) for text, positive, score, source in rows}

    def experts(self, version_id: int, paging: Paging) -> Page[Expert]:
        query = select_record(experts, Expert).filter_by(version_id=version_id).order_by(experts.c.rank)
        if not (page := read_page(self.database, query, paging, Expert)).total:
            self._check_present(version_id)
        return page

    def _check_present(self, version_id: int) -> None:
        with self.database.read() as connection:
            if not connection.scalar(sa.select(versions.c.id).filter_by(id=version_id)):
                raise VersionGone


def latest_id(models: Models, name: str) -> sa.Select[int]:
    """Select the id of `Catalogue.latest`."""
    query = sa.select(versions.c.id).join_from(versions, jobs).where(versions.c.name == name, STANDING >= 0)
    order = models.own_versions.desc(), models.readable_versions.desc(), STANDING.desc(), versions.c.id.desc()
    return query.order_by(*order).limit(1).correlate(None)


def _version(summary: dict[str, Any], **row: Any) -> Version:
    return _VERSION.validate_python(summary | row)
