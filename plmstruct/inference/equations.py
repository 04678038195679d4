"""The equations beside the outcome's in a fit with instruments: those of the treatment and of each instrument."""

from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import Floats, cluster_sums
from plmstruct.data.design import Design
from plmstruct.discovery.roles import Options
from plmstruct.discovery.stage import Verdict, discover
from plmstruct.discovery.start import linear_fit
from plmstruct.fitting.dependence import repeats
from plmstruct.fitting.families import Family
from plmstruct.inference.model import Model

_ALPHA = 0.3  # a term that is missed costs bias, and one too many only a little variance


@dataclass(frozen=True)
class _Dispersed(Family):
    """A family whose errors are taken to have this variance."""

    dispersion: float = 1.0

    def known_scale(self, design: Design) -> float:
        return self.dispersion


def built_from(model: Model, v: int) -> set[int]:
    """The variables that are computed from this one, in the formula or before it."""
    relations = model.verdict.relations
    children = {child for child, parent in (relations.parent | relations.cut_from).items() if parent == v}
    return children | {c for a, b, c in relations.products if v in (a, b)} | set(model.mover.followers(v))


def is_assigned_by_cluster(model: Model) -> bool:
    """Whether an instrument is the same for all the rows of each cluster."""
    design = model.design
    assert design.instruments is not None
    return any(repeats(design, x) > 1 for x in design.instruments)


def _for_clusters(model: Model, design: Design, options: Options) -> Options:
    """With each row counted as evidence, curves of the clusters' own covariates would pass through every cluster.

    So the errors get the variance that the clusters' sums imply. Few clusters then give a test little power, so each
    such covariate gets a curve, which REML shrinks.
    """
    present = [v for v in range(len(design.variables)) if v not in options.omitted]
    plain = linear_fit(design, model.basis, present, options)
    squares = [np.square(cluster_sums(plain.residual[None], codes)).sum() for codes in (None, *design.groups)]
    family = _Dispersed(options.family.name, plain.scale * max(squares) / (squares[0] + 1e-300))
    free = set(present) - options.held - model.verdict.derived.keys()
    curved = {v for v in free if model.basis.can_curve(v) and repeats(design, design.values[v]) > 1}
    return replace(options, family=family, forced=options.forced | curved)


def equation_for(model: Model, response: Floats) -> Verdict:
    """The structure of another response in the covariates, which are not the treatment or built from it."""
    options = model.verdict.options
    assert options.treatment is not None
    omitted = options.omitted | {options.treatment} | built_from(model, options.treatment)
    options = replace(options, treatment=None, omitted=omitted, held=options.held - omitted)
    options = replace(options, forced=options.forced - omitted, min_effect=0.0, method="adaptive", alpha=_ALPHA)
    design = replace(model.design, y=response, offset=None)
    if is_assigned_by_cluster(model):
        options = _for_clusters(model, design, options)
    return discover(design, options, model.basis, model.verdict.relations)
