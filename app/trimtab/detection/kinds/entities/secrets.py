"""Find keys, tokens and passwords, by their issuers' formats or by the names that they are given."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import regex

from trimtab.detection.kinds.pattern import linear

_ISSUERS = (
    "AWS Access Key", "Azure Storage Account access key", "Discord Bot Token", "GitHub Token", "GitLab Token",
    "JSON Web Token", "Mailchimp Access Key", "OpenAI Token", "PyPI Token", "SendGrid API Key", "Slack Token",
    "Square OAuth Secret", "Stripe Access Key", "Telegram Bot Token", "Twilio API Key",
)  # fmt: skip
_NEWER_FORMATS = (
    r"\bsk-[\w-]*[A-Za-z0-9]{20}|\bsk-(?:ant|proj|svcacct)-[\w-]{20}|\b[rs]k_(?:live|test)_\w{16}|\bAIza[\w-]{35}"
    r"|\b(?:github_pat|hf|npm|gsk|whsec)_[A-Za-z0-9]{20}"
)
_BEYOND_RE2 = regex.compile(r"\(\?!\\w\)|(?<=,)\d{4}(?=\})")  # a look-ahead, and a count over 1,000
_REST_OF_TOKEN = regex.compile(r"(?:[\w+/=-]|\.(?=[\w-]))*+")
_BEGIN = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
_PRIVATE_KEY = regex.compile(rf"(?s){_BEGIN}.*?(?:(?P<end>-----END [A-Z0-9 ]{{1,60}}-----)|\Z)")
_BEGINNING = regex.compile(r"(?r)-----(?:BEGIN|END) [A-Z0-9 ]{0,60}\Z")
_NAMED = regex.compile(
    r"(?i)(?:api[ _-]?key|secret(?:[_-]\w{1,20}| (?:access )?key)?|passw(?:or)?d|passphrase|\bpwd"
    r"|(?:\b|(?:access|auth|api|bot|refresh|session)[_-]?)token)"
    # After "is", a plain word is more likely a complaint than a value.
    r"(?:[\"']? ?[:=]| is:?(?= ?\S{0,200}?(?:[0-9]|[!@#$%^&*;]\w))) ?[\"'`]?\K"
    r"(?!\[)[^\s\"'`]{6,}(?<![.,;?)}])"
    r"|(?:\bbearer (?=\S{20})|authorization\W{1,4}basic )\K[\w.+/=~-]{8,}+"
    r"|://[^\s:/@]{1,100}+:\K[^\s/@]{1,200}+(?=@)"
)


def secrets(text: str) -> Iterator[tuple[int, int]]:
    reached = 0
    for one in _formats().finditer(text):
        if one.start() >= reached and (rest := _REST_OF_TOKEN.match(text, one.end())):
            yield one.start(), (reached := rest.end())
    for pattern in (_PRIVATE_KEY, _NAMED):
        yield from (one.span() for one in pattern.finditer(text, concurrent=False))


def is_amid_key(text: str) -> bool:
    return bool(_BEGINNING.search(text)) or any(not key["end"] for key in _PRIVATE_KEY.finditer(text))


@cache
def _formats() -> Any:
    """Those of detect-secrets, on RE2, since some of them take quadratic time in Python's own engine."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    plugins: dict[str, Any] = get_mapping_from_secret_type_to_class()
    known = (_BEYOND_RE2.sub("", one.pattern) for name in _ISSUERS for one in plugins[name].denylist)
    return linear("|".join([_NEWER_FORMATS, *(rf"\b(?:{one})" for one in known)]))
