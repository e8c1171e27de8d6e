"""Settings, each read from the environment as `TRIMTAB_` and its name in capitals."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from pydantic import (
    BaseModel,
    Field,
    HttpUrl,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from trimtab.errors import StartupError

DEFAULT_CLASSIFIER = "unitary/toxic-bert"
DEFAULT_READER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_HeaderValue = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]+$")]


class Limits(BaseModel):
    max_batch: int = Field(64, ge=1, description="Choices generated at once")
    max_queue: int = Field(256, ge=1, description="Requests waiting for the engine")
    cache_tokens: int = Field(8192, ge=2, description="Prompts plus `max_tokens` of all running choices")
    max_n: int = Field(128, ge=1, description="Choices in a request")
    max_interventions: int = Field(32, ge=1, description="Interventions in a request")
    chat_tokens: int = Field(512, ge=1, description="Tokens in a chat's answer, unless it sets a maximum")
    max_logprobs: int = Field(100_000, ge=1, description="Log-probabilities in an answer")
    max_prompts: int = Field(2048, ge=1, description="Prompts in a `/probabilities` request")
    max_words: int = Field(1000, ge=1, description="Words in all its groups, or words and cues in a contrast")
    max_audit_prompts: int = Field(25_000, ge=1, description="Prompts or pairs in an audit")
    max_audit_groups: int = Field(256, ge=2, description="Groups in an audit")
    max_audit_tokens: int = Field(
        10_000_000, ge=1, description="Tokens that an audit of groups or of pairs makes the model read"
    )
    max_texts: int = Field(2048, ge=1, description="Texts in a `/detect` request")
    max_characters: int = Field(1_000_000, ge=1, description="Characters in all its texts")
    max_scored_tokens: int = Field(
        200_000, ge=1, description="Tokens that a request or an audit of parity makes the model read"
    )
    max_detectors: int = Field(
        32, ge=1, description="Concepts in a `/detect` request, or guards in a request"
    )
    max_rewinds: int = Field(20, ge=0, description="Times that a guard rewinds one choice before it ends it")
    max_body_bytes: int = Field(32 * 2**20, ge=1024, description="Size of a request's body")
    max_upload_bytes: int = Field(64 * 2**20, ge=1024, description="Size of a body that holds files")
    max_bytes_in_flight: int = Field(
        256 * 2**20, ge=1024, description="Size of the bodies of all requests under way; half for one key"
    )
    max_unpacked_bytes: int = Field(
        256 * 2**20, ge=1024, description="Size of a compressed file once unpacked"
    )
    max_nesting: int = Field(32, ge=8, le=500, description="Arrays and objects inside one another in a body")
    max_structures: int = Field(200_000, ge=10_000, description="Arrays, objects and fields in a body")
    max_sentences: int = Field(2_000_000, ge=2, description="Sentences in a version, or rows in a file")
    max_unlabelled: int = Field(250_000, ge=1, description="Texts in a pile")
    max_teacher_calls: int = Field(10_000, ge=1, description="The budget of a teacher, or of an audit")
    max_sentence_characters: int = Field(1_000_000, ge=1, description="Characters in a sentence")
    max_sentence_tokens: int = Field(
        256, ge=1, description="Tokens of a sentence on which experts are ranked"
    )
    detector_sentences: int = Field(
        100_000, ge=2, description="Sentences that a detector learns from; more are sampled"
    )
    sample_size: int = Field(1000, ge=1, description="Sentences ranked on each side; more are sampled")
    stored_experts: int = Field(3000, ge=1, description="Experts kept for a version, and so the largest k")
    calibration_samples: int = Field(
        24, ge=1, description="The most texts sampled at one setting of a calibration"
    )
    max_cached_bytes: int = Field(
        1280 * 2**20, ge=0, description="Memory for the detectors and experts that requests have used"
    )
    max_batch_concepts: int = Field(128, ge=1, description="Concepts that one file makes")
    max_queued_jobs: int = Field(256, ge=1, description="Uploads, audits and scans that are waiting")
    max_upstream_requests: int = Field(256, ge=1, description="Requests to the upstream that are under way")
    max_requests_per_minute: int = Field(60_000, ge=1, description="For each key, over all servers")


class Settings(BaseSettings, Limits):
    """All settings of a server or a worker: the limits, and the model, storage and time-outs."""

    model_config = SettingsConfigDict(env_prefix="TRIMTAB_", env_ignore_empty=True)

    model: str = "openai-community/gpt2"
    model_revision: str | None = None
    reader: str = DEFAULT_READER
    reader_revision: str | None = None
    base_classifier: str = DEFAULT_CLASSIFIER
    classifiers: Annotated[list[str], NoDecode] = []
    screen: bool = True
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("trimtab"))
    cache_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("trimtab"))
    database_url: str | None = Field(None, repr=False)
    redis_url: str | None = Field(None, repr=False)
    upstream_url: HttpUrl | None = Field(None, repr=False)
    upstream_key: _HeaderValue | None = Field(None, repr=False)
    upstream_timeout_seconds: float = Field(120, gt=0, le=3600)
    weights: Literal["device", "disk", "upstream"] = "device"
    starters: bool = True
    lease_seconds: float = Field(30, ge=1, le=3600)
    shutdown_seconds: int = Field(60, ge=0)
    client_timeout_seconds: float = Field(20, gt=0, le=3600)
    log_format: Literal["auto", "json", "text"] = "auto"

    @field_validator("classifiers", mode="before")
    @classmethod
    def _between_commas(cls, names: object) -> object:
        if not isinstance(names, str):
            return names
        if names.lstrip().startswith("["):
            return json.loads(names)
        return [name.strip() for name in names.split(",") if name.strip()]

    @field_validator("upstream_url")
    @classmethod
    def _no_secret_in_the_address(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password):
            raise ValueError("it holds a name or a password. Put the key in TRIMTAB_UPSTREAM_KEY")
        return url

    @field_validator("weights")
    @classmethod
    def _weights_are_a_models(cls, weights: str, info: ValidationInfo) -> str:
        if weights != "device" and info.data.get("model") == "none":
            raise ValueError("it says where the served model is, but TRIMTAB_MODEL is none")
        if weights == "upstream" and not info.data.get("upstream_url"):
            raise ValueError("upstream needs vLLM's address in TRIMTAB_UPSTREAM_URL")
        return weights

    @model_validator(mode="after")
    def _a_chosen_limit_on_bodies_holds_for_files_too(self) -> Self:
        if self.model_fields_set & {"max_body_bytes", "max_upload_bytes"} == {"max_body_bytes"}:
            self.max_upload_bytes = self.max_body_bytes
        return self

    @model_validator(mode="after")
    def _one_key_can_send_the_largest_body(self) -> Self:
        least = 2 * max(self.max_body_bytes, self.max_upload_bytes)
        self.max_bytes_in_flight = max(self.max_bytes_in_flight, least)
        return self


def read_settings() -> Settings:
    """Read the environment, and raise a `StartupError` that names each variable that is wrong."""
    try:
        return Settings()
    except ValidationError as error:
        faults = (
            f"TRIMTAB_{str(fault['loc'][0]).upper()}: {fault['msg'].removeprefix('Value error, ')}."
            for fault in error.errors()
        )
        raise StartupError(" ".join(faults)) from None
