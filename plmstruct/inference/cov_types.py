"""From statsmodels' ``cov_type`` and ``cov_kwds`` to a Covariance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from statsmodels.stats.sandwich_covariance import kernel_dict

from plmstruct.dependence.base import Dependence, Independent
from plmstruct.dependence.choice import clustered, default_clusters, in_ways
from plmstruct.dependence.serial import Serial, andrews_lags
from plmstruct.errors import check_choice, check_count
from plmstruct.inference.covariance import Correction, Covariance
from plmstruct.inference.model import Model

_FOR_INDEPENDENT_ROWS = {
    "nonrobust": Correction.CLASSICAL,
    "quasi": Correction.QUASI,
    "HC0": Correction.NONE,
    "HC1": Correction.DEGREES_OF_FREEDOM,
    "HC2": Correction.LEVERAGE,
    "HC3": Correction.LEAVE_OUT,
}
_KEYWORDS = dict.fromkeys(_FOR_INDEPENDENT_ROWS, ()) | {
    "cluster": ("groups", "use_correction", "df_correction", "jackknife"),
    "HAC": ("maxlags", "kernel", "weights_func", "use_correction"),
}
_POWERS = {Correction.LEAVE_OUT: -1, Correction.CLUSTER_DEGREES_OF_FREEDOM: 1}  # of G / (G - 1), for G clusters


def _default_type(model: Model, keywords: Mapping[str, Any]) -> str:
    if "groups" in keywords:
        return "cluster"
    cov_type = model.fit.dependence.cov_type
    if cov_type == "HC3" and model.is_short_table:
        return "quasi"
    return model.likelihood.plain_cov_type if cov_type == "HC3" and model.is_plain else cov_type


def _correction(name: str, keywords: dict[str, Any], is_default: bool) -> Correction:
    if name in _FOR_INDEPENDENT_ROWS:
        return _FOR_INDEPENDENT_ROWS[name]
    if name == "HAC":
        if keywords.get("use_correction"):
            return Correction.DEGREES_OF_FREEDOM
        return Correction.LEAVE_OUT if is_default else Correction.NONE
    if keywords.setdefault("jackknife", is_default):
        return Correction.LEAVE_OUT
    return Correction.CLUSTER_DEGREES_OF_FREEDOM if keywords.get("use_correction", True) else Correction.NONE


def _clusters(model: Model, given: Any, power: int) -> Dependence:
    design = model.design
    if given is None:
        groupings = default_clusters(design) or design.absorb
    else:
        groupings = model.source.labels(given, "cov_kwds['groups']")
    if not groupings:
        raise ValueError("cov_type='cluster' needs groups: pass groups= to fit, or cov_kwds={'groups': ...}.")
    return clustered(design, groupings, power)


def _serial(model: Model, keywords: dict[str, Any]) -> Serial:
    """Fills in the keywords' defaults."""
    time = model.design.time
    if "maxlags" not in keywords:
        if time is None:
            raise ValueError("cov_type='HAC' needs cov_kwds={'maxlags': ...}, or time= in the fit.")
        keywords["maxlags"] = andrews_lags(time, model.fit.slope_scores())
    check_count(keywords["maxlags"], "cov_kwds['maxlags']", 0)
    kernel = keywords["kernel"] = keywords.pop("weights_func", None) or keywords.get("kernel", "bartlett")
    if not callable(kernel):
        check_choice(kernel, list(kernel_dict), "cov_kwds['kernel']")
        kernel = kernel_dict[kernel]
    return Serial.of(np.arange(model.design.n) if time is None else time, keywords["maxlags"], kernel)


def _own(model: Model, keywords: dict[str, Any], power: int) -> Dependence:
    """The fit's own dependence. The keywords apply to its first way, and the others stay."""
    first, *others = model.fit.dependence.ways
    if isinstance(first, Serial):
        keywords.setdefault("maxlags", first.lags)
        first = _serial(model, keywords)
    return in_ways([replace(first, power=power), *others])


def covariance_of(model: Model, cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> Covariance:
    """With no type, the fit's own dependence and leave-out residuals. A named type has statsmodels' formula."""
    keywords = dict(cov_kwds or {})
    is_default = cov_type is None
    name = cov_type or _default_type(model, keywords)
    name = {known.lower(): known for known in _KEYWORDS}.get(str(name).lower(), name)
    check_choice(name, list(_KEYWORDS), "cov_type")
    for keyword in sorted(keywords.keys() - set(_KEYWORDS[name])):
        raise ValueError(f"cov_kwds: {keyword!r} does not apply to cov_type={name!r}, which takes {_KEYWORDS[name]}.")

    groups = keywords.pop("groups", None)
    is_own = is_default and groups is None
    correction = _correction(name, keywords, is_default)
    power = _POWERS.get(correction, 0)
    dependence: Dependence
    if name in _FOR_INDEPENDENT_ROWS:
        dependence = Independent(model.design.n)
    elif is_own:
        dependence = _own(model, keywords, power)
    else:
        dependence = _serial(model, keywords) if name == "HAC" else _clusters(model, groups, power)
    if dependence.has_own_correction:
        del keywords["jackknife"]
        correction = Correction.NONE if model.is_plain else correction

    outside_df = int(model.design.instruments is not None)
    df = model.fit.df - outside_df
    if name == "cluster" and keywords.get("df_correction") is not False:
        df = dependence.df
    elif name == "HAC" and is_default:
        df = min(df, dependence.df)
    return Covariance(
        cov_type=name,
        keywords=keywords,
        dependence=dependence,
        correction=correction,
        is_default=is_default,
        df=df,
        has_own_df=is_default and not model.is_plain and name != "quasi",
        outside_df=outside_df,
        likelihood=model.likelihood,
        least_scale=model.model_scale if name == "quasi" or (is_default and name == "HC3") else None,
    )
