"""What only a Cox model has: survival curves, and a test of proportional hazards."""

import numpy as np
import pandas as pd
from scipy import special

from plmstruct.arrays import TINY, Floats, Ints
from plmstruct.basis.functions import as_array
from plmstruct.errors import ExtrapolationWarning, warn
from plmstruct.inference.model import Model
from plmstruct.likelihoods.cox import baseline_of


def survival(model: Model, hazard_ratios: Floats, like_rows: Ints, times: Floats) -> Floats:
    """Rows by times: exp(-ratio * cumulative baseline hazard). Each row has the stratum of one of the fit's rows."""
    baseline = baseline_of(model.fit)
    sets = baseline.sets
    strata = sets.stratum[like_rows]
    last = pd.Series(model.design.y).groupby(sets.stratum).max().to_numpy()[strata].min(initial=np.inf)
    if (times > last).any():
        warn(f"Extrapolation: follow-up ends at {last:g}, and survival is held level from there.", ExtrapolationWarning)
    hazards = np.empty((len(strata), len(times)))
    for stratum, rows in pd.Series(strata).groupby(strata).indices.items():
        first, stop = sets.firsts[stratum : stratum + 2]
        reached = first + np.searchsorted(sets.times[first:stop], times, "right")
        own = baseline.cumulative_hazard[reached] - baseline.cumulative_hazard[first]
        hazards[rows] = own * np.exp(-baseline.centres[stratum])
    return np.exp(-hazards * hazard_ratios[:, None])


def _fitted_effect(model: Model, v: int) -> Floats:
    """The variable's line and curve, without its interactions, standardised."""
    columns = as_array(model.fit.columns)
    own = np.isin(model.basis.variables_of(columns), (v, -1)).all(axis=1)
    effect = model.basis.combine(model.design.values, columns[own], model.fit.coefficients[own])
    return (effect - effect.mean()) / (effect.std() + TINY)


def proportional_hazards(model: Model) -> pd.DataFrame:
    """For each variable, the score test that its fitted effect z does not grow or fade with g, the rank of time.

    The score is that of the column z g(t), given the model's own columns (Grambsch and Therneau 1994). Its variance is
    the larger of the model's and the sandwich.
    """
    fit = model.fit
    design = model.design
    plain = baseline_of(fit)
    rows, periods, *_ = plain.sets.events
    ranks = pd.Series(design.y).rank(pct=True).to_numpy()[rows]
    tilt = np.zeros(len(plain.cumulative_hazard))
    tilt[periods] = ranks - ranks.mean()
    tilted = baseline_of(fit, tilt=tilt)
    twice_tilted = baseline_of(fit, tilt=tilt**2)
    columns = as_array(fit.columns)

    def statistic(v: int) -> float:
        z = _fitted_effect(model, v)
        informed, scores = tilted.applied_to(z)
        overlap = fit.root @ model.basis.moments(design.values, columns, informed)[0]
        classical = fit.scale * (z @ twice_tilted.applied_to(z)[0] - overlap @ overlap)
        influence = scores - plain.applied_to(model.basis.combine(design.values, columns, overlap @ fit.root))[1]
        robust = fit.dependence.variances(lambda rows: influence[None, rows], 1)[0]
        return float(scores.sum() / np.sqrt(max(classical, robust) + TINY))

    variables = sorted({slope.variable for slope in model.slopes})
    z_values = np.array(list(map(statistic, variables)))
    p_values = 2 * special.stdtr(fit.dependence.df, -np.abs(z_values))
    index = pd.Index([design.names[v] for v in variables], name="variable")
    return pd.DataFrame({"z": z_values, "p_value": p_values, "adjusted_p": (len(index) * p_values).clip(max=1)}, index)
