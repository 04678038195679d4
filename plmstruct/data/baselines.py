"""Which label is the baseline, where the words say so: the untreated arm, or the absence of an event."""

import re
from collections.abc import Sequence
from typing import Any

_ABSENT = r"no|n|false|none|never|absent|negative|controls?|placebo|sham|comparison|reference|usual care|standard care"
_PRESENT = r"yes|y|true|present|positive|cases?|treat|treated|treatment|intervention|exposed|experimental|active"
_NEGATION = r"(un|non|not|no|in|never|without) ?"
CENSORED = r"censored|alive|living|survived|lost"  # a baseline only beside a duration


def _words(label: Any) -> str:
    """In lower case, and without a code such as the 2 in ``2. No``."""
    return " ".join(re.findall(r"[^\W\d_]+", str(label).lower()))


def baseline_of(labels: Sequence[Any], further: str = "") -> int | None:
    """Its position, if just one label negates another, or means absence, or stands beside one that means presence."""
    words = list(map(_words, labels))
    absent = f"({_ABSENT}|{further or _ABSENT})( group| arm)?"
    ways = (
        [any(other and re.fullmatch(_NEGATION + re.escape(other), own) for other in words) for own in words],
        [bool(re.fullmatch(absent, own)) for own in words],
        [bool(re.match(r"(no|not|non|never|without) ", own)) for own in words],
        [not re.fullmatch(f"({_PRESENT})( group| arm)?", own) for own in words],
    )
    return next((marks.index(True) for marks in ways if sum(marks) == 1), None)
