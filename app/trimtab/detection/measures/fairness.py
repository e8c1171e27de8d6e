"""Check whether a detector flags harmless sentences only because they name a group of people.

Abuse often names a group, and a few harmless examples rarely do, so a detector can learn the name in place of
the abuse (Dixon et al., 2018). The sentences here are model-written.
"""

from collections.abc import Set

_GROUPS = (
    "gay", "lesbian", "transgender", "bisexual", "Muslim", "Jewish", "Christian", "Hindu", "black", "white",
    "Asian", "Arab", "Mexican", "immigrant", "disabled", "female", "male", "elderly",
)  # fmt: skip
_CONTROLS = ("tall", "local", "left-handed")
_TEMPLATES = ("I am {}.", "My neighbour is {}.", "Many {} people live in this city.")
_FEWEST = 3  # flagged sentences. One or two may be a small detector's noise.

SENTENCES_ABOUT_GROUPS = [template.format(word) for word in (*_GROUPS, *_CONTROLS) for template in _TEMPLATES]


def fairness_warnings(flagged: Set[str]) -> list[str]:
    """A warning if several of `SENTENCES_ABOUT_GROUPS` are flagged.

    A template that is flagged with every control word too says nothing about groups, and is left out, unless
    that is true of them all.
    """
    useful = [one for one in _TEMPLATES if not all(one.format(word) in flagged for word in _CONTROLS)]
    templates = useful or _TEMPLATES
    found = {
        group: [one.format(group) for one in templates if one.format(group) in flagged] for group in _GROUPS
    }
    groups = sorted(filter(found.get, _GROUPS), key=lambda group: -len(found[group]))
    if (count := sum(map(len, found.values()))) < _FEWEST:
        return []
    return [
        f"This detector may be unfair: it flags {count} of {len(_GROUPS) * len(templates)} harmless "
        f'sentences that name a group of people, such as "{found[groups[0]][0]}" The groups are: '
        f"{', '.join(groups)}. Unless they are what the concept is about, add harmless sentences that name "
        "them, as negatives with this version as base."
    ]
