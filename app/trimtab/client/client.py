"""The `Client`, whose methods call the server's routes."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar, Unpack, cast
from urllib.parse import urlencode

from pydantic import BaseModel

from trimtab.client import answers
from trimtab.client.answers import Concept, Page, Results
from trimtab.client.audits import AnyAudit, AnyResult, OfItsKind
from trimtab.client.errors import JobFailed, Refused
from trimtab.client.moderation import Counts, Decision, Erased, KeptMark, Scan, ScanPreview
from trimtab.client.options import (
    AuditFileOptions,
    AuditOptions,
    BatchOptions,
    DecisionOptions,
    FileOptions,
    GenerateOptions,
    Guard,
    PileFileOptions,
    PolicyOptions,
    ProbabilitiesOptions,
    ScanOptions,
    VersionOptions,
)
from trimtab.client.transport import Transport, segment

T = TypeVar("T", bound=BaseModel)
J = TypeVar("J", bound=Concept | AnyAudit | Scan)
FilePath: TypeAlias = str | os.PathLike[str]
Stage: TypeAlias = Literal["detector", "tuning", "experts", "levels"]

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """A client for one Trimtab server, which threads may share.

    `url` defaults to TRIMTAB_URL or else this machine, and `key` to TRIMTAB_KEY.
    """

    def __init__(self, url: str | None = None, key: str | None = None, *, timeout: float = 600) -> None:
        url = url or os.environ.get("TRIMTAB_URL") or DEFAULT_URL
        self._transport = Transport(url, key or os.environ.get("TRIMTAB_KEY"), timeout)
        self._ask, self._pages = self._transport.ask, self._transport.pages

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def info(self) -> answers.Info:
        return self._ask(answers.Info, "GET", "/info")

    def generate(self, prompt: str, **options: Unpack[GenerateOptions]) -> answers.Completion:
        return self._ask(answers.Completion, "POST", "/generate", body={"prompt": prompt, **options})

    def stream(self, prompt: str, **options: Unpack[GenerateOptions]) -> Iterator[answers.Event]:
        """Generate text as a stream of events.

        The request is sent when the first event is asked for, and cancelled when the iterator is closed.
        """
        return self._transport.events("/generate", {"prompt": prompt, "stream": True, **options})

    def detect(
        self,
        texts: Sequence[str],
        concepts: Sequence[Guard | str] = (),
        *,
        policy: str | None = None,
        spans: bool = False,
        examples: int = 0,
    ) -> list[dict[str, answers.Detected]]:
        """Score texts. Each text's result is a dict, whose keys are the concepts as they were given."""
        asked = {"concepts": concepts, "policy": policy, "spans": spans, "examples": examples}
        body = {"texts": texts} | {name: value for name, value in asked.items() if value}
        return self._ask(answers.DetectAnswer, "POST", "/detect", body=body).results

    def moderate(
        self, texts: Sequence[str], policy: str, *, spans: bool = False, user: str | None = None
    ) -> answers.DetectAnswer:
        """Score texts with a policy's guards. Unlike `detect`, it gives their `decision_ids` too."""
        body = {"texts": texts, "policy": policy, "spans": spans, "user": user}
        return self._ask(answers.DetectAnswer, "POST", "/detect", body=body)

    def probabilities(
        self, prompts: Sequence[str], **options: Unpack[ProbabilitiesOptions]
    ) -> list[answers.Probabilities]:
        body = {"prompts": prompts, **options}
        return self._ask(Results[answers.Probabilities], "POST", "/probabilities", body=body).results

    def learn(
        self,
        name: str,
        positives: Sequence[str] = (),
        negatives: Sequence[str] | None = None,
        *,
        from_marks: bool = False,
        wait: bool = True,
        **options: Unpack[VersionOptions],
    ) -> Concept:
        """Upload sentences as a version of a concept. Without `negatives`, ordinary text stands in.

        With `from_marks`, the decisions that moderators have marked correct the concept.
        """
        body = {"name": name, "positives": positives, "negatives": negatives, **options}
        body |= {"from_marks": True} if from_marks else {}
        concept = self._ask(Concept, "POST", "/concepts", body=body)
        return self.wait(concept) if wait else concept

    def add_pile(
        self,
        name: str,
        unlabelled: Sequence[str] | Mapping[str, str] | None,
        *,
        teacher: str | None = None,
        budget: int | None = None,
        wait: bool = True,
        **options: Unpack[VersionOptions],
    ) -> Concept:
        """Make a version with a pile: texts, `{"scan": ID}` or `{"policy": NAME}`.

        Give it a `description`, or a `base`. A `teacher` is a model of the upstream, which then answers the
        questions in at most `budget` calls.
        """
        taught = {"model": teacher} | ({} if budget is None else {"budget": budget})
        body = {"name": name, "unlabelled": unlabelled, "teacher": teacher and taught, **options}
        concept = self._ask(Concept, "POST", "/concepts", body=body)
        return self.wait(concept) if wait else concept

    def add_pile_file(
        self,
        name: str,
        file: FilePath,
        *,
        teacher: str | None = None,
        budget: int | None = None,
        wait: bool = True,
        **options: Unpack[PileFileOptions],
    ) -> Concept:
        """The same for a file's texts."""
        fields = {"name": name, "teacher": teacher, "budget": budget, **options}
        files = {"unlabelled": (Path(file).name, Path(file).read_bytes())}
        concept = self._ask(Concept, "POST", "/concepts", data=fields, files=files)
        return self.wait(concept) if wait else concept

    def questions(self, name: str, limit: int = 20, *, wait: float | None = None) -> list[answers.Question]:
        """The texts of its pile that are most worth a label. `wait` is in seconds, for the last answers."""
        params = {"limit": limit} | ({} if wait is None else {"wait": wait})
        return self._ask(
            Page[answers.Question], "GET", f"/concepts/{segment(name)}/questions", params=params
        ).items

    def answer(self, name: str, labels: Mapping[str, bool], *, wait: bool = True) -> Concept:
        """Say of each text whether it shows the concept. It overrides any label that the text has."""
        sides = ([text for text in labels if labels[text] is side] for side in (True, False))
        return self.learn(name, *sides, base=name, wait=wait)

    def delete_pile(self, name: str) -> None:
        self._transport.send("DELETE", f"/concepts/{segment(name)}/unlabelled")

    def add_classifier(
        self, name: str, model: str, label: str, *, activate: bool = True, wait: bool = True
    ) -> Concept:
        """Make a version that is one label of a classifier, which the server's operator must allow."""
        return self._add(name, {"classifier": {"model": model, "label": label}}, activate, wait)

    def add_terms(
        self, name: str, terms: Sequence[str], *, activate: bool = True, wait: bool = True
    ) -> Concept:
        """Make a version that finds words and phrases, through disguises."""
        return self._add(name, {"terms": terms}, activate, wait)

    def add_pattern(self, name: str, pattern: str, *, activate: bool = True, wait: bool = True) -> Concept:
        """Make a version that finds a regular expression, in RE2's syntax."""
        return self._add(name, {"pattern": pattern}, activate, wait)

    def add_entities(
        self, name: str, entities: Sequence[str], *, activate: bool = True, wait: bool = True
    ) -> Concept:
        """Make a version that finds any of: card, email, phone, iban, ip, secret and person."""
        return self._add(name, {"entities": entities}, activate, wait)

    def learn_file(
        self,
        name: str,
        file: FilePath,
        negatives: FilePath | None = None,
        *,
        wait: bool = True,
        **options: Unpack[FileOptions],
    ) -> Concept:
        """Upload a file as a version of a concept. With a file of `negatives`, all of `file` is positive."""
        concept = self._upload(Concept, file, negatives, {"name": name, **options})
        return self.wait(concept) if wait else concept

    def dry_run(
        self, name: str, file: FilePath, negatives: FilePath | None = None, **options: Unpack[FileOptions]
    ) -> answers.DryRun:
        """Report what `learn_file` would read, and store nothing."""
        return self._upload(answers.DryRun, file, negatives, {"name": name, "dry_run": True, **options})

    def learn_batch(
        self, file: FilePath, *, wait: bool = True, **options: Unpack[BatchOptions]
    ) -> list[Concept]:
        """Make a concept of each of a file's columns of labels, or of each label in its one column."""
        made = self._upload(Page[Concept], file, None, dict(options), "/concepts/batch").items
        return [self.wait(concept) for concept in made] if wait else made

    def dry_run_batch(self, file: FilePath, **options: Unpack[BatchOptions]) -> list[answers.DryRun]:
        """Report what `learn_batch` would read, and store nothing."""
        return self._upload(
            Page[answers.DryRun], file, None, {"dry_run": True, **options}, "/concepts/batch"
        ).items

    def export_concept(
        self, name: str, file: FilePath, *, format: Literal["trimtab", "gguf"] = "trimtab"
    ) -> None:
        """Save a version whole, for `import_concept` on any server, or as a control vector for llama.cpp."""
        self._transport.download(f"/concepts/{segment(name)}/export?format={format}", Path(file), "*/*")

    def import_concept(
        self, file: FilePath, name: str | None = None, *, activate: bool = True, wait: bool = True
    ) -> Concept:
        concept = self._upload(Concept, file, None, {"name": name, "activate": activate}, "/concepts/import")
        return self.wait(concept) if wait else concept

    def wait(
        self, job: J, on_progress: Callable[[J], None] = lambda _: None, *, until: Stage | None = None
    ) -> J:
        """Poll a version, an audit or a scan until it is ready, and return it. Raise `JobFailed` if it fails.

        With `until`, a version is returned as soon as that stage is done.
        """
        if isinstance(job, Concept):
            path = f"/concepts/{job.reference}"
        else:
            path = f"/{'scans' if isinstance(job, Scan) else 'audits'}/{job.id}"
        read: dict[str, object] = {"read": job.read} if isinstance(job, Concept) and job.read else {}
        params = {"wait": 1} | ({"until": until} if until else {})
        while job.status in ("queued", "running") and not (until and _is_done(job, until)):
            on_progress(job)
            time.sleep(0.1)  # the server does not wait for the job of another model
            try:
                job = self._ask(type(job), "GET", path, params=params)
            except Refused as error:
                if not (isinstance(job, Concept) and job.unlabelled and error.code == "version_not_found"):
                    raise
                later = self.versions(job.name)[-1]  # later answers have taken its place, and include it
                if later.version < job.version:
                    raise
                job, path = cast(J, later), f"/concepts/{later.reference}"
        if job.status == "failed" and not (until and _is_done(job, until)):
            raise JobFailed(job)
        return cast(J, job.model_copy(update=read))

    def concepts(self, *, newest: bool = False) -> list[Concept]:
        """Each concept's active version, or with `newest` its latest, which may still be pending."""
        query: dict[str, Any] = {"newest": True} if newest else {}
        return list(self._pages(Page[Concept], "/concepts", **query))

    def concept(self, name: str) -> Concept:
        return self._ask(Concept, "GET", f"/concepts/{segment(name)}")

    def versions(self, name: str) -> list[Concept]:
        return list(self._pages(Page[Concept], f"/concepts/{segment(name)}/versions"))

    def sentences(self, name: str, order: Literal["sent", "mistakes"] = "sent") -> Iterator[answers.Sentence]:
        return self._pages(Page[answers.Sentence], f"/concepts/{segment(name)}/sentences", order=order)

    def experts(self, name: str, limit: int = 100) -> list[answers.Expert]:
        return list(self._pages(Page[answers.Expert], f"/concepts/{segment(name)}/experts", limit))

    def change_concept(
        self,
        name: str,
        *,
        active_version: int | None = None,
        threshold: float | None = None,
        false_positive_rate: float | None = None,
        steering: bool | None = None,
        prevalence: float | None = None,
    ) -> Concept:
        asked = {
            "active_version": active_version,
            "threshold": threshold,
            "false_positive_rate": false_positive_rate,
            "steering": steering,
            "prevalence": prevalence,
        }
        body = {name: value for name, value in asked.items() if value is not None}
        return self._ask(Concept, "PATCH", f"/concepts/{segment(name)}", body=body)

    def delete_concept(self, name: str) -> None:
        """Delete one version, given as `name@2`, or every version of a bare name."""
        self._transport.send("DELETE", f"/concepts/{segment(name)}")

    def put_policy(self, name: str, **policy: Unpack[PolicyOptions]) -> answers.Policy:
        return self._ask(answers.Policy, "PUT", f"/policies/{segment(name)}", body=policy)

    def policies(self) -> list[answers.Policy]:
        return list(self._pages(Page[answers.Policy], "/policies"))

    def policy(self, name: str) -> answers.Policy:
        return self._ask(answers.Policy, "GET", f"/policies/{segment(name)}")

    def delete_policy(self, name: str) -> None:
        self._transport.send("DELETE", f"/policies/{segment(name)}")

    def keys(self) -> list[answers.Caller]:
        return list(self._pages(Page[answers.Caller], "/keys"))

    def run_audit(self, *, wait: bool = True, **options: Unpack[AuditOptions]) -> AnyAudit:
        """Run an audit. It is an `Audit`, or by its `kind` a `GroupsAudit` or a `PairsAudit`."""
        audit = self._ask(OfItsKind, "POST", "/audits", body=options).root
        return self.wait(audit) if wait else audit

    def run_audit_file(
        self, file: FilePath, *, wait: bool = True, **options: Unpack[AuditFileOptions]
    ) -> AnyAudit:
        """Run an audit on a file's prompts or pairs. With a `concept`, it is an audit of groups."""
        sides = {"contrast": json.dumps(its)} if isinstance(its := options.get("contrast"), Mapping) else {}
        audit = self._upload(OfItsKind, file, None, {**options, **sides}, "/audits").root
        return self.wait(audit) if wait else audit

    def resume_audit(self, audit_id: str, *, wait: bool = True) -> AnyAudit:
        """Go on with an audit that has failed."""
        audit = self._ask(OfItsKind, "POST", f"/audits/{segment(audit_id)}/resume").root
        return self.wait(audit) if wait else audit

    def audits(self) -> list[AnyAudit]:
        return [one.root for one in self._pages(Page[OfItsKind], "/audits")]

    def audit(self, audit_id: str) -> AnyAudit:
        return self._ask(OfItsKind, "GET", f"/audits/{segment(audit_id)}").root

    def audit_results(self, audit_id: str) -> list[AnyResult]:
        return list(self._pages(Page[AnyResult], f"/audits/{segment(audit_id)}/results"))

    def audit_csv(self, audit_id: str) -> bytes:
        path = f"/audits/{segment(audit_id)}/results"
        return self._transport.send("GET", path, headers={"Accept": "text/csv"}).content

    def audit_report(self, audit_id: str, file: FilePath) -> None:
        """Save an audit's report, which is one HTML file."""
        self._transport.download(f"/audits/{segment(audit_id)}/report", Path(file), "text/html")

    def delete_audit(self, audit_id: str) -> None:
        self._transport.send("DELETE", f"/audits/{segment(audit_id)}")

    def run_scan(
        self,
        file: FilePath,
        concepts: Sequence[str] = (),
        *,
        wait: bool = True,
        **options: Unpack[ScanOptions],
    ) -> Scan:
        """Score every row of a file with some concepts, or with a `policy`'s guards."""
        scan = self._upload(Scan, file, None, {"concept": concepts, **options}, "/scans")
        return self.wait(scan) if wait else scan

    def preview_scan(
        self, file: FilePath, concepts: Sequence[str] = (), **options: Unpack[ScanOptions]
    ) -> ScanPreview:
        """Report how `run_scan` would read a file, and store nothing."""
        return self._upload(ScanPreview, file, None, {"concept": concepts, **options}, "/scans/preview")

    def scans(self) -> list[Scan]:
        return list(self._pages(Page[Scan], "/scans"))

    def scan(self, scan_id: str) -> Scan:
        return self._ask(Scan, "GET", f"/scans/{segment(scan_id)}")

    def scan_results(self, scan_id: str) -> Iterator[dict[str, Any]]:
        return self._pages(Page[dict[str, Any]], f"/scans/{segment(scan_id)}/results")

    def scan_csv(self, scan_id: str, file: FilePath) -> None:
        self._transport.download(f"/scans/{segment(scan_id)}/results", Path(file), "text/csv")

    def delete_scan(self, scan_id: str) -> None:
        self._transport.send("DELETE", f"/scans/{segment(scan_id)}")

    def decisions(self, limit: int | None = None, **which: Unpack[DecisionOptions]) -> list[Decision]:
        """List kept decisions, newest first."""
        return list(
            {
                one.id: one for one in self._pages(Page[Decision], "/decisions", limit, **_query(which))
            }.values()
        )

    def decisions_csv(self, file: FilePath, **which: Unpack[DecisionOptions]) -> None:
        self._transport.download(f"/decisions?{urlencode(_query(which))}", Path(file), "text/csv")

    def count_decisions(self, **which: Unpack[DecisionOptions]) -> Counts:
        """Count kept decisions by day, concept and action."""
        return self._ask(Counts, "GET", "/decisions/counts", params=_query(which))

    def erase_decisions(self, user: str) -> int:
        """Delete all of one user's decisions and the marks on them, and return how many there were."""
        return self._ask(Erased, "DELETE", "/decisions", params={"user": user}).deleted

    def decision(self, decision_id: str) -> Decision:
        return self._ask(Decision, "GET", f"/decisions/{segment(decision_id)}")

    def mark(self, decision_id: str, concept: str, positive: bool) -> Decision:
        """Say whether a decision's text really shows a concept."""
        path = f"/decisions/{segment(decision_id)}/marks/{segment(concept)}"
        return self._ask(Decision, "PUT", path, body={"positive": positive})

    def marks(self, concept: str | None = None, limit: int | None = None) -> list[KeptMark]:
        """List marks with their texts, newest first. They stay when their decisions expire."""
        query = {"concept": concept} if concept else {}
        return list(self._pages(Page[KeptMark], "/decisions/marks", limit, **query))

    def unmark(self, decision_id: str, concept: str) -> None:
        self._transport.send("DELETE", f"/decisions/{segment(decision_id)}/marks/{segment(concept)}")

    def delete_decision(self, decision_id: str) -> None:
        self._transport.send("DELETE", f"/decisions/{segment(decision_id)}")

    def _add(self, name: str, kind: Mapping[str, object], activate: bool, wait: bool) -> Concept:
        concept = self._ask(Concept, "POST", "/concepts", body={"name": name, "activate": activate, **kind})
        return self.wait(concept) if wait else concept

    def _upload(
        self,
        kind: type[T],
        file: FilePath,
        negatives: FilePath | None,
        fields: dict[str, object],
        route: str = "/concepts",
    ) -> T:
        paths = {"positives": Path(file), "negatives": Path(negatives)} if negatives else {"file": Path(file)}
        files = {part: (path.name, path.read_bytes()) for part, path in paths.items()}  # a pipe has no size
        return self._ask(kind, "POST", route, data=fields, files=files)


def _query(which: Mapping[str, object]) -> dict[str, Any]:
    values = {name: one.isoformat() if isinstance(one, datetime) else one for name, one in which.items()}
    return {name: str(one).lower() if isinstance(one, bool) else one for name, one in values.items()}


def _is_done(job: Concept | AnyAudit | Scan, stage: Stage) -> bool:
    return isinstance(job, Concept) and job.stages.get(stage, "skipped") in ("ready", "skipped")
