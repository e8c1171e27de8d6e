"""Find the numbers of cards, accounts and telephones, however their digits are grouped."""

from collections.abc import Callable, Iterator
from functools import partial

import phonenumbers
import regex
from stdnum import iban, luhn

_NOT_DIGIT = regex.compile(r"[^0-9]")
_DIGITS = regex.compile(r"[0-9]++")
_CARD_RUN = regex.compile(r"(?<![0-9]|\b[0-9]{1,3}\.)[0-9](?:(?:\s{0,2}-?\s{0,2}|[._/])[0-9]){11,}+")
# The ranges that issuers have. Only Maestro's numbers may have 12 digits.
_ISSUED = regex.compile(r"(?=.{13})(?:[34]|5[1-5]|2[2-7]|1800|2131|8[126])|5[06-9]|6|0604")
_IBAN_RUN = regex.compile(r"(?i)(?<![a-z\d])[a-z]{2} ?[0-9]{2}(?=((?:(?:[\s-]{0,2}|\.)[a-z0-9]){11,31}))")
_IBAN_GROUP = regex.compile(r"(?i)[a-z0-9]++")
AMID_IBAN = regex.compile(r"(?ir)\b[a-z]{2}(?: ?[0-9]{2}(?:[\s-]{0,2}[a-z0-9]){0,30})?[\s-]{1,2}\Z")
AMID_DIGITS = regex.compile(r"(?ir)(?:[0-9]\)?(?: ?(?:x|ext\.?))?|\+)[\s-]{1,5}\Z")

_PHONE_RUN = regex.compile(
    r"(?<![a-zA-Z0-9$€£¥]|[0-9][.:-]|[A-Z]{2}-)(?!\(\()\(?(?:\+ ?)?\(?[0-9]"
    r"(?:(?:\)?(?: - |[ ./-])?\(?)[0-9]){6,}(?i: ?(?:x|ext\.? ?)[0-9]{1,6})?(?![a-zA-Z0-9%]|:[0-9])"
)
_UNSPACED = regex.compile(r"[^\s/]++")
_MAY_BEGIN = regex.compile(r"[+(]|[0-9]{3}|0[0-9]|1[ .-]\(?[0-9]{3}")
_EXTENSION = regex.compile(r"(?i) ?(?:x|ext).*")
_OTHER_NUMBER = regex.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d)(?: .*)?"  # a date
    r"|(?:\d\d?[-/.]){2}\d\d \d\d?[.:]\d\d|[0-2]\d[0-5]\d ?- ?[0-2]\d[0-5]\d"  # a time, and opening hours
    r"|\d{1,3}(?:\.\d{1,3}){3}|\d+\.\d+|(?:19|20)\d\d(?: ?[-/]? ?(?:19|20)\d\d)+|\d{3}-\d\d-\d{4}"
)
_WRITTEN_AS_ONE = regex.compile(
    r"(?:1[ .-]?)?(?:\(\d{3}\)[ .-]?\d{3}[ .-]?|\d{3}[ .-]\d{3}[ .-])\d{4}"  # in North America
    r"|\(\d{2,5}\)[ .-]?\d[\d .-]{5,}|0[1-9](?=.*\D)(?:\D{0,3}\d){7,10}"
)
_REGIONS = ("GB", "DE", "FR", "AU", "IN", "JP", "NL")  # where a national number begins with 0
_CUE = regex.compile(
    r"(?ir)(?:phone[sd]?|t[eé]l[eé]fono?|(?<!\pL)(?:t[eé]l|mob(?:ile)?|cell|fax|desk|call(?:ed|ing|back)?|ring"
    r"|dial|text|sms|whatsapp|reach(?:ed)?|contact|answering|messages?|handy|m[oó]vil|portable)"
    r"|\b(?:my|his|her|our|their) (?:new )?number)"
    r"(?:[\W_]{0,3}(?:me|us|him|her|them|you|back|on|at|to|is|was|it|s|my|the|this|new|registered|account|file"
    r"|numbers?|num|no|nr|please|today|tomorrow|later|now|directly)){0,6}\W{0,4}\Z"
)
_LABEL_AFTER = regex.compile(r"(?i)[ -]\(?(?:office|fax|mobile|cell|home|work|is my (?:phone|number))\b")
_OTHER_CUE = regex.compile(
    r"(?ir)\b(?:order|invoice|account|ref|reference|tracking|ticket|routing|id|isbn|licen[cs]e|policy|case"
    r"|transaction|serial|booking|confirmation)(?:\W{1,2}(?:number|no|id|code|is))*\W{1,3}\Z|#\Z"
)
_CUE_REACH = 50
_MOST_GROUPS = 8


def cards(text: str) -> Iterator[tuple[int, int]]:
    """A card may be followed by its date, or by another. It then counts only in the usual groups."""
    for run in _CARD_RUN.finditer(text, concurrent=False):
        if _is_card(run[0]):
            yield run.span()
        else:
            yield from _within(text, run, _DIGITS, lambda found: _is_card(found) and _is_grouped(found))


def ibans(text: str) -> Iterator[tuple[int, int]]:
    for run in _IBAN_RUN.finditer(text, concurrent=False):
        ends = (group.end() for group in _IBAN_GROUP.finditer(text, run.start(), run.end(1)))
        found = ((run.start(), end) for end in ends if _is_iban(text[run.start() : end]))
        yield from [*found][:1]


def phones(text: str) -> Iterator[tuple[int, int]]:
    """Digits are a telephone's if they are written as one, or if the words around them say so."""
    for run in _PHONE_RUN.finditer(text, concurrent=False):
        start, end = run.span()
        start += run[0].startswith("(") and ")" not in run[0]
        before = text[max(start - _CUE_REACH, 0) : start]
        is_cued = bool(_CUE.search(before) or _LABEL_AFTER.match(text, end))
        if run[0].isdigit() and not is_cued and _OTHER_CUE.search(before):
            continue
        if _is_phone(text[start:end], is_cued):
            yield start, end
        elif not _is_card(run[0]):
            yield from _within(text, run, _UNSPACED, partial(_is_phone, within_more=True))


def _within(
    text: str, run: regex.Match[str], group: regex.Pattern[str], fits: Callable[[str], bool]
) -> Iterator[tuple[int, int]]:
    """From each group of a run on, the longest stretch that fits."""
    groups = [one.span() for one in group.finditer(text, *run.span())]
    for at, (start, _) in enumerate(groups):
        near = groups[at : at + _MOST_GROUPS] if _MAY_BEGIN.match(text, start) else []
        ends = (end for _, end in reversed(near) if fits(text[start:end]))
        if end := next(ends, None):
            yield start, end


def _is_card(found: str) -> bool:
    digits = _NOT_DIGIT.sub("", found)
    return 12 <= len(digits) <= 19 and bool(_ISSUED.match(digits)) and luhn.is_valid(digits)


def _is_grouped(found: str) -> bool:
    *most, last = map(len, _DIGITS.findall(found))
    return all(size >= 4 for size in most) and last >= 3


def _is_iban(found: str) -> bool:
    compact = "".join(_IBAN_GROUP.findall(found))
    return len(compact) >= 15 and iban.is_valid(compact, check_country=False)


def _is_phone(found: str, is_cued: bool = False, within_more: bool = False) -> bool:
    digits = _NOT_DIGIT.sub("", number := _EXTENSION.sub("", found))
    if not 7 <= len(digits) <= 16 or _OTHER_NUMBER.fullmatch(number):
        return False
    if "+" in number or (digits.startswith("00") and not within_more):
        return is_cued or phonenumbers.is_possible_number_string(f"+{number.lstrip('(+0 ')}", "ZZ")
    if len(digits) > 13 or (len(digits) == 13 and _is_card(digits)):
        return False
    if is_cued or (
        _WRITTEN_AS_ONE.fullmatch(number) and not (within_more and number[0] == "0" and " " in number)
    ):
        return True
    regions = _REGIONS if digits[0] == "0" else ("US",) if number.isdigit() else ()
    return len(digits) in (10, 11, 12) and any(
        phonenumbers.is_valid_number(phonenumbers.parse(digits, region))
        for region in regions
        if digits[1] != "0"
    )
