"""The entry points."""

import inspect
from collections import ChainMap
from typing import Any

from plmstruct.data import tables
from plmstruct.data.design import Design, Source, read_design
from plmstruct.discovery.stage import METHODS, discover
from plmstruct.discovery.verdict import Options
from plmstruct.errors import check_choice, check_count, check_number, positions_of, warn
from plmstruct.hessian.problem import Tuning, check_size
from plmstruct.inference.model import IdentifiedModel
from plmstruct.report.results import StructureResults
from plmstruct.report.summary import data_notes
from plmstruct.runtime import progress_bar, serial_blas


def _options(
    design: Design, linear: Any, nonlinear: Any, alpha: float, min_effect: float, method: str, seed: int
) -> Options:
    check_number(alpha, "alpha", 0, 1)
    check_number(min_effect, "min_effect", 0, 1, closed=True)
    check_choice(method, list(METHODS), "method")
    check_count(seed, "seed", 0)
    held, forced = positions_of(linear, design.names, "linear"), positions_of(nonlinear, design.names, "nonlinear")
    if held & forced:
        raise ValueError(f"{design.names[min(held & forced)]!r} is in both linear and nonlinear.")
    if method == "direct" and (alpha, min_effect) != (Options.alpha, Options.min_effect):
        raise ValueError("alpha and min_effect apply to method='adaptive' only: method='direct' runs no tests.")
    return Options(held, forced, float(alpha), float(min_effect), method, int(seed))


@serial_blas()
def _fit(design: Design, source: Source, options: Options, progress: bool | None) -> StructureResults:
    with progress_bar(progress, "plmstruct: finding the structure"):
        sample, verdict = discover(design, options)
        identified = IdentifiedModel(sample, verdict, options, progress)
    for note in data_notes(identified):
        warn(note)
    return StructureResults(identified, source)


def fit(
    X: Any,
    y: Any,
    *,
    linear: Any = None,
    nonlinear: Any = None,
    categorical: Any = None,
    alpha: float = Options.alpha,
    min_effect: float = Options.min_effect,
    weights: Any = None,
    groups: Any = None,
    absorb: Any = None,
    missing: str = "drop",
    method: str = Options.method,
    seed: int = 0,
    progress: bool | None = None,
) -> StructureResults:
    """Find which variables of ``y = x_L'b + h(x_N) + e`` are linear.

    Parameters
    ----------
    X : an array (columns are named ``x1``, ``x2``, ...) or a pandas, polars or Arrow table. Add no constant.
    y : the response.
    linear, nonlinear : names whose role is fixed. A variable held linear has no interactions either.
    categorical : columns to read as factors. Category, boolean and text columns always are.
    alpha : the chance, in large samples, of calling any linear variable nonlinear.
    min_effect : share of the variance of ``y`` below which curvature is reported but left out of the model.
    weights : sampling weights; their scale does not matter. They are not frequency weights: a row counts once.
    groups : cluster labels. Two columns mean two-way clustering, not strata and sampling units.
    absorb : fixed-effect labels, one column or several. Like ``groups``, it may name levels of the index of ``X``.
    missing : ``"drop"`` or ``"raise"``.
    method : ``"adaptive"``, or ``"direct"`` for the He-Wang objective on all the variables at once.
    seed : for subsamples and splits; the same call gives the same answer.
    progress : show a bar. Default: on long work, in a terminal or notebook.
    """
    if method == "direct":
        rows, columns = tables.as_frame(X, "X").shape
        check_size(rows, columns, Tuning())
    design, source = read_design(
        X, y, categorical=categorical, weights=weights, groups=groups, absorb=absorb, missing=missing
    )
    return _fit(design, source, _options(design, linear, nonlinear, alpha, min_effect, method, seed), progress)


def fit_formula(
    formula: str,
    data: Any,
    *,
    linear: Any = None,
    nonlinear: Any = None,
    categorical: Any = None,
    alpha: float = Options.alpha,
    min_effect: float = Options.min_effect,
    weights: Any = None,
    groups: Any = None,
    absorb: Any = None,
    missing: str = "drop",
    method: str = Options.method,
    seed: int = 0,
    progress: bool | None = None,
) -> StructureResults:
    """``fit`` with the candidates listed in a formula, such as ``"lwage ~ educ + log(exper) + C(region)"``.

    A product such as ``a:b`` is a regressor held linear. ``weights``, ``groups`` and ``absorb`` may name columns or
    index levels; ``absorb="sector:year"`` has an effect for each combination.
    A formula runs as Python code, so never build one from text that you do not trust.
    """
    from plmstruct.data.formula import read_formula

    caller = inspect.currentframe().f_back  # type: ignore[union-attr]
    namespace = ChainMap(caller.f_locals, caller.f_globals) if caller else {}
    design, source, held, spelled = read_formula(
        formula,
        data,
        namespace,
        categorical=categorical,
        weights=weights,
        groups=groups,
        absorb=absorb,
        missing=missing,
    )
    options = _options(design, spelled(linear) + held, spelled(nonlinear), alpha, min_effect, method, seed)
    return _fit(design, source, options, progress)
