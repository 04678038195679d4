"""The model and its structure, in the user's names."""

import re

import numpy as np
import pandas as pd

from plmstruct.discovery.small_effects import variance_share
from plmstruct.inference.model import Model
from plmstruct.terms.base import Term, edges, members
from plmstruct.terms.curve import Curve

_OFFSETS = {"offset": "offset", "exposure": "log(exposure)"}


def short_label(label: str) -> str:
    """``C(region, contr.treatment("west"))[T.east]`` as ``region[east]``, and ``bs(x, df=4)[2]`` as ``bs(x)[2]``."""
    label = re.sub(r"\bC\(([^(),]+)(,([^()]|\([^()]*\))*)?\)", r"\1", label)
    return re.sub(r"(\w+\([^(),]+),([^()]|\([^()]*\))*\)\[", r"\1)[", label).replace("[T.", "[")


def shown_terms(model: Model) -> list[Term]:
    """Those of the model line. A nonlinear variable with no term is shown as a curve."""
    terms = [*model.fit.terms, *(Curve((v,)) for v in model.verdict.nonlinear - members(model.fit.terms))]
    shown = [term for term in terms if term.section == "model" and not any(other.contains(term) for other in terms)]
    return sorted(shown, key=lambda term: term.variables)


def linear_variables(model: Model) -> list[int]:
    found = {slope.variable for slope in model.slopes} - model.verdict.nonlinear
    if model.treatment in model.verdict.options.omitted:  # it is instrumented
        found.add(model.treatment)
    return sorted(found)


def model_line(model: Model, max_linear: int | None = None) -> str:
    parts = [model.design.names[v] for v in linear_variables(model)]
    if max_linear is not None and len(parts) > max_linear:
        parts[max_linear - 1 :] = [f"{len(parts) - max_linear + 1} more linear terms"]
    parts += [term.label(model.fit) for term in shown_terms(model)]
    if model.design.absorb:
        parts.append("baselines" if model.design.follow_up else "fixed effects")
    parts += [text for option, text in _OFFSETS.items() if option in model.source.given]
    return f"{model.likelihood.predictor_label(model.source.response)} ~ {' + '.join(parts) or 1}"


def straightness(model: Model, v: int) -> float:
    """Of the deviance that the variable explains beside the others, the share that its line explains by itself."""
    straight = model.straightened(v)
    absent = straight.without(fixed=model.basis.lines(v, v in model.verdict.whole))
    by_line = max(absent.deviance - straight.deviance, 0)
    by_curvature = max(straight.deviance - model.fit.deviance, 0)
    return by_line / (by_line + by_curvature) if by_curvature else 1.0


def _structure_row(model: Model, v: int, is_linear: bool) -> dict:
    verdict = model.verdict
    partners = {w for pair in edges(model.fit.terms) if v in pair for w in pair} - {v}
    row = {
        "role": "linear",
        "reason": verdict.reasons[v],
        "partners": [model.design.names[w] for w in sorted(partners)],
        "p_value": verdict.p_values.get(v, np.nan),
        "variance_share": verdict.dropped_shares.get(v, 0.0),
        "edf": float(model.fit.edf[model.fit.columns_holding([v])].sum()),
        "straight": 1.0,
    }
    if v in verdict.nonlinear:
        share = variance_share(model.fit, [v])
        return row | {"role": "nonlinear", "variance_share": share, "straight": straightness(model, v)}
    if v in verdict.options.omitted:
        return row | ({"edf": 1.0} if is_linear else {"role": "omitted", "straight": np.nan})
    if is_linear:
        return row
    variable = model.design.variables[v]
    why = next(model.unidentified[name] for name in (*variable.labels, variable.name) if name in model.unidentified)
    return row | {"role": "unidentified", "reason": why.reason, "p_value": np.nan, "straight": np.nan}


def structure_table(model: Model) -> pd.DataFrame:
    linear = set(linear_variables(model))
    names = model.design.names
    rows = [_structure_row(model, v, v in linear) for v in range(len(names))]
    return pd.DataFrame(rows, pd.Index(names, name="variable"))
