from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
import torch

from tests.driving import eventually
from tests.store.test_database import answers
from trimtab.errors import DatabaseUnavailable, TooManyJobs
from trimtab.experts.ranking import Expert
from trimtab.sentences.labelled import Sentence
from trimtab.steering.statistics import Statistics
from trimtab.store import tables
from trimtab.store.carrying import Carrier
from trimtab.store.catalogue import Catalogue
from trimtab.store.database import open_database
from trimtab.store.jobs import ClaimLapsed, JobStore
from trimtab.store.models import Models
from trimtab.store.paging import Paging
from trimtab.store.results import write_learned, write_ranking
from trimtab.store.stages import CONCEPT_JOB, DETECTOR_JOB
from trimtab.store.tensor_store import TensorStore
from trimtab.store.tensors import encode
from trimtab.store.uploads import NewVersion, UploadStore
from trimtab.store.versions import VersionStore


def models(fingerprint):
    """Each served model has a reader of its own."""
    return Models(f"{fingerprint} model", fingerprint, f"{fingerprint} model", fingerprint)


class ConceptJobs(JobStore):
    """Stores made-up results in the transactions that a concept's job uses. It leaves out the detector."""

    def __init__(self, database, fingerprint, **options):
        super().__init__(database, [fingerprint], **options)

    def claim(self):
        return super().claim([DETECTOR_JOB, CONCEPT_JOB])

    def version(self, claim):
        return next(iter(Catalogue(self._database, models("ours")).of_job(claim.job_id)), None)

    def store_ranking(self, claim, experts, negatives):
        with suppress(ClaimLapsed), self.saving(claim) as connection:
            write_ranking(connection, self.version(claim).id, experts, negatives)
            return True
        return False

    def finish(self, claim, learned):
        blobs = encode(vars(learned))
        with suppress(ClaimLapsed), self.finishing(claim) as connection:
            write_learned(connection, self.version(claim).id, {}, [], blobs)


@pytest.fixture
def jobs(database):
    return ConceptJobs(database, "ours")


@pytest.fixture
def catalogue(database):
    return Catalogue(database, models("ours"))


def add(database, text="a", fingerprint="ours", max_queued=None):
    upload = NewVersion("cats", [Sentence(text, True)], text, [], activate=True, steering=True)
    return UploadStore(database, models(fingerprint)).add([upload], max_queued)[0][0]


def ranking(ap):
    return [Expert(1, "layer", 3, ap, 0.5, 2.0)]


def learned(value):
    return Statistics(*torch.full((4, 1), value))


def test_racing_uploads_get_one_number_for_each_set_of_sentences(several):
    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(lambda index: add(several[index % 8], f"text {index % 10}"), range(40)))
    assert sorted(numbers[:10]) == list(range(1, 11))
    assert numbers == numbers[:10] * 4


def test_racing_workers_each_claim_a_different_job(database, several):
    for index in range(5):
        add(database, f"text {index}")
    add(database, fingerprint="theirs")
    with ThreadPoolExecutor(8) as pool:
        claims = [
            claim for claim in pool.map(lambda own: ConceptJobs(own, "ours").claim(), several * 2) if claim
        ]
    assert sorted(claim.name for claim in claims) == [f"cats@{number}" for number in range(1, 6)]


def test_a_job_that_runs_twice_stores_the_later_claims_result_only(database, jobs, catalogue):
    add(database)
    stale = jobs.claim()
    jobs.recover()
    fresh = jobs.claim()
    assert not jobs.report(stale, 0.5)
    assert not jobs.store_ranking(stale, ranking(0.1), [])
    assert jobs.store_ranking(fresh, ranking(0.9), [])
    jobs.finish(stale, learned(0.1))
    jobs.finish(fresh, learned(0.9))
    jobs.fail(stale, "too late")
    version = catalogue.find("cats")
    assert (version.status, catalogue.experts(version.id, Paging()).items) == ("ready", ranking(0.9))
    assert TensorStore(database).statistics(version.id).difference.item() == pytest.approx(0.9)


def test_uploads_go_before_starters_and_a_job_resumes_after_its_ranking(database, jobs):
    add(database, "starter")
    add(database, "another starter")
    first = jobs.claim()
    jobs.store_ranking(first, ranking(0.9), [])
    jobs.postpone(first)
    add(database, "upload", max_queued=9)
    claims = [(claim.name, jobs.version(claim).ranked) for claim in iter(jobs.claim, None)]
    assert claims == [("cats@3", False), ("cats@2", False), ("cats@1", True)]


def test_a_deleted_concepts_job_can_neither_bring_it_back_nor_fill_its_successor(database, jobs, catalogue):
    add(database)
    stale = jobs.claim()
    VersionStore(database, models("ours")).delete("cats", None)
    with database.read() as connection:
        assert connection.execute(sa.select(tables.sentences)).all() == []
    assert add(database) == 2
    jobs.claim()
    jobs.store_ranking(stale, ranking(0.1), [])
    jobs.finish(stale, learned(0.1))
    assert [(v.number, v.status) for v in catalogue.versions("cats", Paging()).items] == [(2, "running")]


def test_a_job_that_keeps_killing_the_server_fails_and_an_upload_retries_it(database, jobs, catalogue):
    add(database)
    for _ in range(5):
        jobs.hand_back(jobs.claim())  # a clean stop is no crash
    for expected in ("queued", "queued", "failed"):
        jobs.claim()
        jobs.recover()
        assert catalogue.find("cats").status == expected
    assert "died 3 times" in catalogue.find("cats").error
    assert add(database) == 1
    assert (catalogue.find("cats").status, catalogue.find("cats").error) == ("queued", None)


def test_a_full_job_queue_refuses_new_work_only(database):
    add(database, "a", max_queued=1)
    assert add(database, "a", max_queued=1) == 1
    with pytest.raises(TooManyJobs):
        add(database, "b", max_queued=1)


def test_a_job_is_taken_over_only_once_its_lease_has_lapsed(database, jobs):
    add(database)
    careless = ConceptJobs(database, "ours", lease_seconds=-1)
    first = careless.claim()
    assert jobs.report(first, 0.1)  # renewed in time
    assert jobs.claim() is None
    assert careless.report(first, 0.2)
    assert ConceptJobs(database, "theirs").claim() is None
    assert careless.report(first, 0.3)
    assert jobs.claim().attempt == first.attempt + 1
    assert not careless.report(first, 0.4)


def test_a_job_whose_lease_lapses_three_times_fails(database, catalogue):
    add(database)
    assert len(list(iter(ConceptJobs(database, "ours", lease_seconds=-1).claim, None))) == 3
    assert "died 3 times" in catalogue.find("cats").error


def test_a_lease_is_renewed_while_another_process_writes_for_long(postgres, tmp_path):
    with closing(open_database(postgres.new_database(), tmp_path)) as database:
        add(database)
        jobs = ConceptJobs(database, "ours")
        claim = jobs.claim()
        with database.write():
            assert jobs.report(claim, 0.5)


def test_a_lease_that_lapsed_while_the_database_was_down_is_not_a_crash(postgres, tmp_path):
    with closing(open_database(postgres.new_database(), tmp_path)) as database:
        add(database)
        jobs, claim = ConceptJobs(database, "ours"), ConceptJobs(database, "ours", lease_seconds=-1).claim()
        with postgres.down(), pytest.raises(DatabaseUnavailable):
            jobs.claim()
        eventually(lambda: answers(database))
        assert jobs.claim() is None
        assert jobs.report(claim, 0.5)


def test_times_come_back_in_utc(database, catalogue):
    add(database)
    created = catalogue.find("cats").created_at
    assert (created.utcoffset(), abs(datetime.now(UTC) - created) < timedelta(hours=1)) == (timedelta(), True)


def test_a_concept_is_carried_to_other_weights_once_however_many_servers_try(database, several, jobs):
    for text in ("a", "b"):
        add(database, text)
        jobs.finish(jobs.claim(), learned(0.5))
    add(database, "a")  # rolled back
    store, theirs = Carrier(database, models("theirs")), Catalogue(database, models("theirs"))
    ((source, name, _),) = store.left_behind()
    assert (source, name) == (theirs.find("cats", 1).id, "cats")
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda own: Carrier(own, models("theirs")).carry(
                    source, NewVersion(name, [], "a", [], True, True)
                ),
                several,
            )
        )
    assert [one.fingerprint for one in theirs.versions("cats", Paging()).items] == ["ours", "ours", "theirs"]
    VersionStore(database, models("theirs")).delete("cats", 3)
    assert store.left_behind() == Carrier(database, models("ours")).left_behind() == []


def test_an_upload_that_was_still_waiting_is_carried_but_not_one_that_failed(database, jobs):
    add(database)
    store = Carrier(database, models("theirs"))
    assert len(store.left_behind()) == 1
    jobs.fail(jobs.claim(), "No.")
    assert store.left_behind() == []


def finish(jobs, claim):
    jobs.store_ranking(claim, ranking(0.9), [])
    jobs.finish(claim, learned(0.9))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_the_newest_upload_is_active_in_whatever_order_they_finish(database, jobs, catalogue, order):
    for text in "abc":
        add(database, text, max_queued=9)
    claims = list(iter(jobs.claim, None))
    for done, index in enumerate(order, start=1):
        finish(jobs, claims[index])
        assert catalogue.find("cats").number == max(order[:done]) + 1


def test_uploading_again_or_rolling_back_outranks_an_upload_that_still_runs(database, jobs, catalogue):
    add(database, "a", max_queued=9)
    add(database, "b", max_queued=9)
    add(database, "a", max_queued=9)
    for claim in list(iter(jobs.claim, None)):
        finish(jobs, claim)
    assert catalogue.find("cats").number == 1

    add(database, "c", max_queued=9)
    VersionStore(database, models("ours")).activate(catalogue.find("cats", 2).id)
    finish(jobs, jobs.claim())
    assert catalogue.find("cats").number == 2


def test_of_two_waiting_jobs_the_active_versions_goes_first(database, jobs, catalogue):
    for text in "abc":
        add(database, text)
    VersionStore(database, models("ours")).activate(catalogue.find("cats", 2).id)
    assert [claim.name for claim in iter(jobs.claim, None)] == ["cats@2", "cats@1", "cats@3"]
