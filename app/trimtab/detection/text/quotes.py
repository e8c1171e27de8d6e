"""Find the quotations in a text that their reply objects to, as a moderator's does."""

import regex

_REBUKED = regex.compile(
    r"(?im)((?:^ {0,3}>.*+\n)++)(*SKIP)\s*\n(?=[^\n]{0,200}?\b(?:"
    r"(?:keep|be|stay|remain)\b[^\n.]{0,30}\b(?:civil|polite|respectful|courteous|kind|nice)"
    r"|(?:against|breaks?|violates?)\b[^\n.]{0,30}\b(?:rules?|guidelines|code of conduct)"
    r"|(?:do not|don.t|no|stop)\b[^\n.]{0,20}\b(?:insult|name.calling|personal attacks|(?:talk|speak) to)"
    r"|uncalled for|unacceptable|not (?:ok|okay|acceptable|allowed)|(?:watch|mind) your (?:language|tone)"
    r"))"
)


def rebuked(text: str) -> list[tuple[int, int]]:
    """The places of the Markdown quotations whose next paragraph calls them out of order, in English."""
    return [found.span(1) for found in _REBUKED.finditer(text)] if ">" in text else []
