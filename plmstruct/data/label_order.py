"""Which label is the reference, where the words say so: the untreated arm, or the absence of an event."""

import re
from collections.abc import Sequence
from typing import Any

_ABSENT = r"no|n|false|none|never|absent|negative|controls?|placebo|sham|comparison|reference|usual care|standard care"
_PRESENT = r"yes|y|true|present|positive|cases?|treat|treated|treatment|intervention|exposed|experimental|active"
_NEGATION = r"(un|non|not|no|in|never|without) ?"
# Beside a duration, more is known.
_CENSORED = r"censored|alive|living|survived|lost|.* free"
_ENDED = r"uncensored|dead|died|death|deceased|event|failed|failure|relapsed?|recurrence|progressed|progression"


def _words(label: Any) -> str:
    """In lower case, and without a code such as the 2 in ``2. No``."""
    return " ".join(re.findall(r"[^\W\d_]+", str(label).lower()))


def reference_of(labels: Sequence[Any], is_event: bool = False) -> int | None:
    """Its position, if just one label negates another, or means absence, or stands beside one that means presence."""
    words = list(map(_words, labels))

    def matching(pattern: str) -> list[bool]:
        return [bool(re.fullmatch(f"({pattern})( group| arm)?", own)) for own in words]

    of_events = [matching(_CENSORED), [not is_ended for is_ended in matching(_ENDED)]] if is_event else []
    ways = (
        *of_events,
        [any(other and re.fullmatch(_NEGATION + re.escape(other), own) for other in words) for own in words],
        matching(_ABSENT),
        matching("(no|not|non|never|without) .*"),
        [not is_present for is_present in matching(_PRESENT)],
    )
    return next((marks.index(True) for marks in ways if sum(marks) == 1), None)
