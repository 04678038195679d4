"""From statsmodels' ``cov_type`` and ``cov_kwds`` to a Covariance."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from statsmodels.stats.sandwich_covariance import kernel_dict

from plmstruct.dependence.base import Dependence, Independent
from plmstruct.dependence.choice import clustered, default_clusters
from plmstruct.dependence.serial import Serial, andrews_lags
from plmstruct.errors import check_choice, check_count
from plmstruct.inference.covariance import Correction, Covariance
from plmstruct.inference.model import Model

_FOR_INDEPENDENT_ROWS = {
    "nonrobust": Correction.CLASSICAL,
    "HC0": Correction.NONE,
    "HC1": Correction.DEGREES_OF_FREEDOM,
    "HC2": Correction.LEVERAGE,
    "HC3": Correction.LEAVE_OUT,
}
_KEYWORDS = dict.fromkeys(_FOR_INDEPENDENT_ROWS, ()) | {
    "cluster": ("groups", "use_correction", "df_correction", "jackknife"),
    "HAC": ("maxlags", "kernel", "weights_func", "use_correction"),
}


def _is_plain(model: Model) -> bool:
    """Whether there was nothing to select."""
    return not model.verdict.p_values and not model.fit.terms


def _default_type(model: Model, keywords: Mapping[str, Any]) -> str:
    if "groups" in keywords:
        return "cluster"
    cov_type = model.fit.dependence.cov_type
    return model.likelihood.plain_cov_type if cov_type == "HC3" and _is_plain(model) else cov_type


def _own(model: Model, name: str, keywords: dict[str, Any]) -> tuple[Dependence, Correction]:
    """The fit's own dependence. Fills in the keywords that describe it."""
    dependence = model.fit.dependence
    if dependence.is_exact_when_plain:
        return dependence, Correction.NONE if _is_plain(model) else Correction.LEAVE_OUT
    if name == "cluster":
        keywords["jackknife"] = True
    else:
        keywords["maxlags"] = dependence.statsmodels_options["cov_kwds"]["maxlags"]
    return dependence, Correction.LEAVE_OUT


def _clusters(model: Model, keywords: dict[str, Any], is_default: bool) -> tuple[Dependence, Correction]:
    """Fills in the keywords' defaults."""
    design = model.design
    given = keywords.pop("groups", None)
    if given is None:
        groupings = default_clusters(design) or design.absorb
    else:
        groupings = model.source.labels(given, "cov_kwds['groups']")
    if not groupings:
        raise ValueError("cov_type='cluster' needs groups: pass groups= to fit, or cov_kwds={'groups': ...}.")
    if keywords.setdefault("jackknife", is_default):
        return clustered(design, groupings, power=-1), Correction.LEAVE_OUT
    if keywords.get("use_correction", True):
        return clustered(design, groupings, power=1), Correction.CLUSTER_DEGREES_OF_FREEDOM
    return clustered(design, groupings, power=0), Correction.NONE


def _serial(model: Model, keywords: dict[str, Any], is_default: bool) -> tuple[Dependence, Correction]:
    """Likewise."""
    time = model.design.time
    if time is not None:
        keywords.setdefault("maxlags", andrews_lags(time, model.fit.slope_scores()))
    if "maxlags" not in keywords:
        raise ValueError("cov_type='HAC' needs cov_kwds={'maxlags': ...}, or time= in the fit.")
    check_count(keywords["maxlags"], "cov_kwds['maxlags']", 0)
    kernel = keywords["kernel"] = keywords.pop("weights_func", None) or keywords.get("kernel", "bartlett")
    if not callable(kernel):
        check_choice(kernel, list(kernel_dict), "cov_kwds['kernel']")
        kernel = kernel_dict[kernel]
    serial = Serial.of(np.arange(model.design.n) if time is None else time, keywords["maxlags"], kernel)
    if keywords.get("use_correction"):
        return serial, Correction.DEGREES_OF_FREEDOM
    return serial, Correction.LEAVE_OUT if is_default else Correction.NONE


def covariance_of(model: Model, cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> Covariance:
    """With no type, the fit's own dependence and leave-out residuals. A named type equals statsmodels'."""
    keywords = dict(cov_kwds or {})
    is_default = cov_type is None
    name = cov_type or _default_type(model, keywords)
    name = {known.lower(): known for known in _KEYWORDS}.get(str(name).lower(), name)
    check_choice(name, list(_KEYWORDS), "cov_type")
    for keyword in sorted(keywords.keys() - set(_KEYWORDS[name])):
        raise ValueError(f"cov_kwds: {keyword!r} does not apply to cov_type={name!r}, which takes {_KEYWORDS[name]}.")

    outside_df = int(model.design.instruments is not None)
    df = model.fit.df - outside_df
    if is_default and not keywords and name not in _FOR_INDEPENDENT_ROWS:
        dependence, correction = _own(model, name, keywords)
        df = dependence.df if name == "cluster" else min(df, dependence.df)
    elif name == "cluster":
        dependence, correction = _clusters(model, keywords, is_default)
        df = df if keywords.get("df_correction") is False else dependence.df
    elif name == "HAC":
        dependence, correction = _serial(model, keywords, is_default)
        df = min(df, dependence.df) if is_default else df
    else:
        dependence, correction = Independent(model.design.n), _FOR_INDEPENDENT_ROWS[name]
    return Covariance(
        cov_type=name,
        keywords=keywords,
        dependence=dependence,
        correction=correction,
        is_default=is_default,
        df=df,
        has_own_df=is_default and not _is_plain(model),
        outside_df=outside_df,
        likelihood=model.likelihood,
    )
