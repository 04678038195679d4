"""The plot methods of a result. matplotlib is imported only when one is called."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from plmstruct.errors import check_choice, check_count, check_number, listed, position_of
from plmstruct.inference.analysis import Analysis
from plmstruct.results.hessian import HessianResults
from plmstruct.runtime import serial_blas

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _references(reference: Any, variables: Any, names: list[str]) -> dict[int, Any]:
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        if len(listed(variables)) != 1:
            raise ValueError("reference needs one name in variables, or must be a dictionary such as {'age': 50}.")
        reference = {listed(variables)[0]: reference}
    return {position_of(name, names, "reference"): value for name, value in reference.items()}


class Plotting:
    _analysis: Analysis

    if TYPE_CHECKING:

        @property
        def hessian(self) -> HessianResults: ...

    @serial_blas()
    def plot(
        self,
        variables: Any = None,
        *,
        ax: Any = None,
        residuals: bool = False,
        scale: str = "link",
        reference: Any = None,
        alpha: float = 0.05,
        max_interactions: int = 4,
    ) -> "Figure":
        """The fitted function: curves with pointwise bands, and interactions as lines by group or as surfaces.

        Parameters
        ----------
        variables : a name for its curve, a tuple of names for their interaction or index, or a list of these.
            Default: each nonlinear variable, each index and the largest interactions, the most important first.
            With a treatment: its own panel, and its interactions.
        ax : an Axes, or several, to draw on. Without ``variables`` they get as many of the panels as they can hold.
        residuals : add partial residuals to the curves.
        scale : ``"link"``, ``"response"``, or ``"ratio"`` for odds, rate or hazard ratios.
        reference : the value or level against which one variable's curve is drawn, or a dictionary of them by name.
        alpha : the bands have the level ``1 - alpha``.
        max_interactions : how many are drawn by default.
        """
        from plmstruct.plots.effects import plot_effects
        from plmstruct.plots.painter import Painter

        check_choice(residuals, (False, True), "residuals")
        check_number(alpha, "alpha", 0, 1)
        check_count(max_interactions, "max_interactions", 0)
        model = self._analysis.model
        references = _references(reference, variables, model.design.names)
        painter = Painter(self._analysis, alpha, model.likelihood.scale_named(scale), residuals, references)
        return plot_effects(painter, variables, ax, max_interactions)

    @serial_blas()
    def plot_overlap(self, *, ax: Any = None) -> "Figure":
        """The estimated propensities in each arm of a two-valued treatment."""
        from plmstruct.plots.overlap import plot_overlap

        return plot_overlap(self._analysis, ax)

    def plot_structure(self) -> "Figure":
        """The size of each entry of the Hessian."""
        from plmstruct.plots.hessian import plot_structure

        return plot_structure(self.hessian)

    def plot_path(self) -> "Figure":
        """The Hessian's entries as the penalty falls."""
        from plmstruct.plots.hessian import plot_path

        return plot_path(self.hessian)
