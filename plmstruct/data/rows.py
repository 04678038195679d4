"""The options of a fit that give a value for each row."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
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
    exposure: Any = None
    trials: Any = None
    event: Any = None
    entry: Any = None
    instruments: Any = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "RowOptions":
        """From the arguments of a public function."""
        return cls(**{option.name: arguments.get(option.name) for option in fields(cls)})


NO_ROW_OPTIONS = RowOptions()
