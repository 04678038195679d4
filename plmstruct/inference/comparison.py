"""What a way of comparing a treatment's two arms must give."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Mask
from plmstruct.inference.targets import Estimates


@dataclass(frozen=True, kw_only=True)
class Comparison(ABC):
    """``masks`` are groups of rows. Results run by group, and within it by estimand."""

    treated: Mask
    estimands: ClassVar[tuple[str, ...]]
    title: ClassVar[str]  # in the summary

    @abstractmethod
    def effects(self, labels: list, masks: list[Mask]) -> Estimates:
        """Differences in the mean response."""

    @abstractmethod
    def treated_means(self, labels: list, masks: list[Mask]) -> Estimates:
        """The first of the two means in each difference."""

    @abstractmethod
    def unmatched(self, masks: list[Mask]) -> Floats:
        """The share of each effect's rows that nothing can be compared with."""

    @cached_property
    def counted(self) -> Mask:
        """The rows over which some effect is a mean."""
        return np.ones(len(self.treated), dtype=bool)

    def left_out(self) -> Iterator[str]:
        """What the user must hear of the other rows."""
        return iter(())

    def own_column(self, name: str) -> pd.Series | None:
        """Groups that ``by=`` may name, though the table lacks them."""
        return None
