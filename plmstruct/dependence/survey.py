"""A survey whose sampling units were drawn within strata."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.data.design import Strata
from plmstruct.dependence.base import ByRows
from plmstruct.dependence.clusters import Clusters


@dataclass(frozen=True, eq=False, kw_only=True)
class Survey(Clusters):
    """The clusters are the sampling units. Tests take them as they are, which errs on the safe side."""

    strata: Strata
    has_own_correction = True

    @cached_property
    def _strata(self) -> Clusters:
        return Clusters(self.strata.codes, self.strata.codes.max() + 1)

    @cached_property
    def _lonely(self) -> int:
        """The number of strata with one unit."""
        return len(np.unique(self.strata.codes[self.strata.units == 1]))

    @property
    def df(self) -> float:
        return max(self.count - self._strata.count, 1)

    @property
    def description(self) -> str:
        return f"{self.count:,} units, {self._strata.count:,} strata"

    @property
    def caveats(self) -> list[str]:
        if not self._lonely:
            return []
        return [
            f"{self._lonely:,} of the strata have one sampling unit. Such a unit is compared with the mean of all the "
            "units, which makes the standard errors too large rather than too small."
        ]

    def covariance(self, influence: ByRows, width: int) -> Floats:
        """The sum over strata of m / (m - 1) times the squares of its m units' sums about their mean (Binder 1983)."""
        m = self.strata.units
        on_units = np.sqrt(m / (m - 1).clip(1))
        on_strata = np.sqrt((m > 1) / (m - 1).clip(1))
        of_units = Clusters(self.codes, self.count).covariance(lambda rows: influence(rows) * on_units[rows], width)
        return of_units - self._strata.covariance(lambda rows: influence(rows) * on_strata[rows], width)
