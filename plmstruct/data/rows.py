"""The options of a fit that give a value for each row."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    """Each is as the user gave it: values, the names of columns or index levels, or None. ``fit`` explains them."""

    weights: Any = None
    groups: Any = None
    strata: Any = None
    absorb: Any = None
    time: Any = None
    offset: Any = None
    instruments: Any = None


NO_ROW_OPTIONS = RowOptions()
