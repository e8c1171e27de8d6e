"""Read concepts: their versions, sentences and experts."""

from collections.abc import Collection, Iterator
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
from trimtab.store.tables import PRECEDENCE, STANDING, experts, jobs, sentences, versions

_AT_ONCE = 5000  # sentences
_VERSION = TypeAdapter(Version)


class Catalogue:
    """Reads concepts for a process with these models.

    Other models' versions are found too, but are never active. Reading a version's sentences raises
    `VersionGone` if it has been deleted meanwhile.
    """

    def __init__(self, database: Database, models: Models) -> None:
        self.database = database
        self._models = models
        ours = models.own_versions
        # A bare name means its active version, or else its newest. Those for these models go first.
        precedence = sa.func.row_number().over(
            partition_by=versions.c.name,
            order_by=(ours.desc(), models.readable_versions.desc(), *PRECEDENCE),
        )
        self._all = (
            sa.select(
                *(column for column in versions.c if column is not versions.c.config),
                *jobs.c["status", "progress", "error"],
                HAS_DETECTOR.label("has_detector"),
                (precedence == 1).label("meant"),
                sa.and_(precedence == 1, ours, versions.c.activation.is_not(None)).label("active"),
            )
            .join_from(versions, jobs)
            .subquery()
        )
        self._versions = sa.select(self._all)

    def find(self, name: str, number: int | None = None) -> Version | None:
        """Find a version by its number, or without one the version that the bare name means."""
        which = self._all.c.meant if number is None else self._all.c.number == number
        with self.database.read() as connection:
            row = connection.execute(self._versions.where(self._all.c.name == name, which)).first()
        return None if row is None else _version(**row._asdict())

    def latest(self, name: str) -> Version | None:
        """Find the version that will be active once the jobs so far have ended, if any will."""
        query = self._versions.where(self._all.c.id == latest_id(self._models, name).scalar_subquery())
        with self.database.read() as connection:
            row = connection.execute(query.where(self._all.c.name == name)).first()
        return None if row is None else _version(**row._asdict())

    def meant(self, names: Collection[str]) -> dict[str, Version]:
        """Find the versions that some bare names mean, in one query."""
        query = self._versions.where(self._all.c.name.in_(names), self._all.c.meant)
        with self.database.read() as connection:
            return {row.name: _version(**row._asdict()) for row in connection.execute(query)}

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
        last = sa.select(sa.func.max(versions.c.id)).group_by(versions.c.name)
        which = self._all.c.id.in_(last) if newest else self._all.c.meant
        return read_page(
            self.database, self._versions.where(which).order_by(self._all.c.name), paging, _version
        )

    def versions(self, name: str, paging: Paging) -> Page[Version]:
        query = self._versions.where(self._all.c.name == name).order_by(self._all.c.number)
        return read_page(self.database, query, paging, _version)

    def of_job(self, job_id: int) -> list[Version]:
        """List the versions that a job learns."""
        query = self._versions.where(self._all.c.job_id == job_id).order_by(self._all.c.id)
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
