"""Terms, the model and its structure, in the user's names."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from plmstruct.basis.terms import Key, edges, members
from plmstruct.data.columns import Variable
from plmstruct.discovery.index import turned_loadings
from plmstruct.discovery.small_effects import variance_share
from plmstruct.inference.model import Model


def value_name(variable: Variable, x: float) -> str:
    if variable.is_date:
        return str(pd.Timestamp(variable.decode(np.array([x]))[0]).round("s")).removesuffix(" 00:00:00")
    return str(variable.levels[int(x)]) if variable.levels else f"{x:.6g}"


def short_label(label: str) -> str:
    """``C(region, contr.treatment("west"))[T.east]`` as ``region[east]``, and ``bs(x, df=4)[2]`` as ``bs(x)[2]``."""
    label = re.sub(r"\bC\(([^(),]+)(,([^()]|\([^()]*\))*)?\)", r"\1", label)
    return re.sub(r"(\w+\([^(),]+),([^()]|\([^()]*\))*\)\[", r"\1)[", label).replace("[T.", "[")


def index_name(model: Model, key: Key) -> str:
    own = list(key.variables)
    loadings = turned_loadings(model.fit, key)[0][own]
    standard = loadings * [model.basis.margins[v].scale for v in own]
    loadings *= np.sign(standard[np.abs(standard).argmax()]) / np.linalg.norm(standard)
    text = " ".join(f"{'-' if w < 0 else '+'} {abs(w):#.2g} {model.design.names[v]}" for v, w in zip(own, loadings))
    return text.removeprefix("+ ").replace("- ", "-", int(loadings[0] < 0))


def term_name(model: Model, key: Key) -> str:
    variable = model.design.variables[key.variables[0]]
    if key.kind == "index":
        return f"h({index_name(model, key)})"
    if key.kind in ("step", "point"):
        return f"{variable.name} {'>=' if key.kind == 'step' else '='} {value_name(variable, key.at)}"
    if key.kind == "season":
        return f"season({variable.name}, period {key.at:.4g})"
    function = {"heaps": "heaps", "band": "waves"}.get(key.kind, "h")
    return f"{function}({', '.join(model.design.names[v] for v in key.variables)})"


def blocks_of(model: Model) -> list[Key]:
    """The terms that the model line shows: none is a curve or a product that lies inside another product."""
    keys = list(model.fit.terms)
    keys += [Key("curve", (v,)) for v in model.verdict.nonlinear - members(keys)]
    inside = [set(key.variables) for key in keys if key.kind == "product"]
    shown = [key for key in keys if key.kind in ("curve", "product", "index")]
    shown = [key for key in shown if key.kind == "index" or not any(set(key.variables) < other for other in inside)]
    return sorted(shown, key=lambda key: key.variables)


def linear_variables(model: Model) -> list[int]:
    options = model.verdict.options
    found = {slope.variable for slope in model.slopes} - model.verdict.nonlinear
    return sorted(found | ({options.treatment} if options.treatment in options.omitted else set()))


def model_line(model: Model, most_linear: int | None = None) -> str:
    parts = [model.design.names[v] for v in linear_variables(model)]
    if most_linear is not None and len(parts) > most_linear:
        parts[most_linear - 1 :] = [f"{len(parts) - most_linear + 1} more linear terms"]
    parts += [term_name(model, key) for key in blocks_of(model)]
    parts += ["fixed effects"] * bool(model.design.absorb) + ["offset"] * (model.source.offset_name is not None)
    response = model.source.response
    if not model.family.is_linear:
        response = f"{model.family.link_name}(E {response})"
    return f"{response} ~ {' + '.join(parts) or 1}"


def degrees_of_freedom(model: Model, v: int) -> float:
    """Of the variable's line and of every term that holds it."""
    return float(model.fit.edf[model.own_columns(v, followers=False)].sum())


def straightness(model: Model, v: int) -> float:
    """Of the deviance that the variable explains beside the others, the share that its line explains by itself."""
    fit, straight = model.fit, model.straightened(v)
    lines = set(model.basis.lines(v, v in model.verdict.whole))
    absent = replace(straight, fixed=[column for column in straight.fixed if column not in lines]).without(())
    by_line = max(absent.deviance - straight.deviance, 0)
    by_curvature = max(straight.deviance - fit.deviance, 0)
    return by_line / (by_line + by_curvature) if by_curvature else 1.0


def structure_table(model: Model) -> pd.DataFrame:
    verdict, names, rows = model.verdict, model.design.names, []
    pairs, linear = edges(model.fit.terms), linear_variables(model)
    for v, variable in enumerate(model.design.variables):
        reason, p_value = verdict.reasons[v], verdict.p_values.get(v, np.nan)
        if v in verdict.nonlinear or v in linear:
            role = "nonlinear" if v in verdict.nonlinear else "linear"
        elif v in verdict.options.omitted:
            role = "omitted"
        else:
            gap = model.unidentified.get((variable.labels or [variable.name])[0]) or model.unidentified[variable.name]
            role, reason, p_value = "unidentified", gap.reason, np.nan
        partners = [names[w] for w in sorted(w for pair in pairs if v in pair for w in pair if w != v)]
        share = variance_share(model.fit, [v]) if role == "nonlinear" else verdict.dropped_shares.get(v, 0.0)
        edf = float(role == "linear") if v in verdict.options.omitted else degrees_of_freedom(model, v)
        straight = straightness(model, v) if role == "nonlinear" else 1.0 if role == "linear" else np.nan
        rows.append((role, reason, partners, p_value, share, edf, straight))
    columns = ["role", "reason", "partners", "p_value", "variance_share", "edf", "straight"]
    return pd.DataFrame(rows, pd.Index(names, name="variable"), columns)
