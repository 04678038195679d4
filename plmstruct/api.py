"""The entry points."""

import inspect
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from plmstruct.data import tables
from plmstruct.data.design import Design, Source
from plmstruct.data.reading import read_design, with_untreated_first
from plmstruct.data.rows import RowOptions
from plmstruct.discovery.options import Options
from plmstruct.discovery.stage import METHODS
from plmstruct.errors import check_choice, check_count, check_number, listed, position_of, positions_of
from plmstruct.hessian.problem import Tuning, check_size
from plmstruct.likelihoods.base import Likelihood
from plmstruct.likelihoods.choice import likelihood_of
from plmstruct.pipeline import study_of
from plmstruct.results.structure import StructureResults


def _treatment(design: Design, treatment: Any, likelihood: Likelihood) -> int | None:
    names = listed(treatment)
    if len(names) > 1:
        raise ValueError(f"treatment must be one name; got {len(names)}.")
    v = position_of(names[0], design.names, "treatment") if names else None
    if design.instruments is None:
        return v
    if v is None:
        raise ValueError("instruments need treatment=, the name of the variable that they move.")
    if not likelihood.has_identity_link:
        raise ValueError(f"instruments need least squares, not family={likelihood.name!r}.")
    needed = len(design.variables[v].labels)
    given = len(design.instruments)
    if needed != 1:
        cause = f"Too few instruments: {given} for" if given < needed else "There are"
        raise ValueError(f"{cause} {needed} columns in the treatment {names[0]!r}, and only one can be instrumented.")
    return v


def _search_options(alpha: float, min_effect: float, method: str, seed: int, family: Any) -> Options:
    check_number(alpha, "alpha", 0, 1)
    check_number(min_effect, "min_effect", 0, 1, closed=True)
    check_choice(method, METHODS, "method")
    check_count(seed, "seed", 0)
    if method == "direct" and (alpha, min_effect) != (Options.alpha, Options.min_effect):
        raise ValueError("alpha and min_effect apply to method='adaptive' only: method='direct' runs no tests.")
    likelihood = likelihood_of(family)
    return Options(
        alpha=float(alpha), min_effect=float(min_effect), method=method, seed=int(seed), likelihood=likelihood
    )


def _with_roles(options: Options, design: Design, linear: Any, nonlinear: Any, treatment: Any) -> Options:
    held = positions_of(linear, design.names, "linear")
    forced = positions_of(nonlinear, design.names, "nonlinear")
    if held & forced:
        raise ValueError(f"{design.names[min(held & forced)]!r} is in both linear and nonlinear.")
    v = _treatment(design, treatment, options.likelihood)
    if v in forced and design.instruments is not None:
        raise ValueError("An instrumented treatment is linear; take it out of nonlinear=.")
    return replace(options, held=held, forced=forced, treatment=v)


def _results(design: Design, source: Source, options: Options, progress: bool | None) -> StructureResults:
    if options.treatment is not None:
        design, source = with_untreated_first(design, source, options.treatment)
    return StructureResults(study_of(design, source, options, progress), progress)


def callers_names() -> Mapping[str, Any]:
    """Those that a formula may use: what is in scope where the public function was called."""
    caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    return ChainMap(caller.f_locals, caller.f_globals) if caller else {}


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
    strata: Any = None,
    absorb: Any = None,
    time: Any = None,
    family: Any = "gaussian",
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    event: Any = None,
    entry: Any = None,
    treatment: Any = None,
    instruments: Any = None,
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
    alpha : the chance, in large samples, of calling any linear variable nonlinear, other than as one of a group of
        close variables among which some real curvature has no sure owner.
    min_effect : share of the variance of ``y`` below which curvature is reported but left out of the model.
    weights : sampling weights; their scale does not matter. They are not frequency weights: a row counts once.
    groups : cluster labels. Two columns mean two-way clustering.
    strata : a survey's strata. ``groups`` are then its sampling units, numbered within the strata or across them.
    absorb : fixed-effect labels, one column or several. Like ``groups``, it may name levels of the index of ``X``.
    time : each row's time, so that tests and errors allow for serial correlation. Default: a date column of ``X`` with
        no repeats, if there are no clusters. ``False`` takes none.
    family : ``"gaussian"``, ``"logit"``, ``"probit"``, ``"poisson"`` or ``"cox"``, or statsmodels' family for one.
    offset : added on the scale of the link.
    exposure : under ``"poisson"``, person-time or population. Its logarithm is the offset.
    trials : under ``"logit"`` and ``"probit"``, the number of trials, of which ``y`` counts the successes.
    event, entry : under ``"cox"``, whether the duration ``y`` ended in the event, and when the row came at risk.
        ``absorb`` then gives each group its own baseline hazard.
    treatment : the name of the variable whose effect is the point of the study. It always has a slope.
    instruments : columns that move the treatment and are not in ``X``.
    missing : ``"drop"`` or ``"raise"``.
    method : ``"adaptive"``, or ``"direct"`` for the He-Wang objective on all the variables at once.
    seed : for the pairwise loss's anchors; the same call gives the same answer.
    progress : show a bar. Default: on long work, in a terminal or notebook.
    """
    if method == "direct":
        rows, columns = tables.as_frame(X, "X").shape
        check_size(rows, columns, Tuning())
    options = _search_options(alpha, min_effect, method, seed, family)
    row_options = RowOptions.among(locals())
    design, source = read_design(
        X,
        y,
        row_options,
        categorical=categorical,
        missing=missing,
        likelihood=options.likelihood,
        many_controls=treatment is not None,
    )
    options = _with_roles(options, design, linear, nonlinear, treatment)
    return _results(design, source, options, progress)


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
    strata: Any = None,
    absorb: Any = None,
    time: Any = None,
    family: Any = "gaussian",
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    event: Any = None,
    entry: Any = None,
    treatment: Any = None,
    instruments: Any = None,
    missing: str = "drop",
    method: str = Options.method,
    seed: int = 0,
    progress: bool | None = None,
) -> StructureResults:
    """``fit`` with the candidates listed in a formula, such as ``"lwage ~ educ + log(exper) + C(region)"``.

    A product such as ``a:b`` is a regressor held linear. The options that give a value for each row may name columns
    or index levels; ``absorb="sector:year"`` has an effect for each combination.
    A formula runs as Python code, so never build one from text that you do not trust.
    """
    from plmstruct.data.formula import read_formula

    options = _search_options(alpha, min_effect, method, seed, family)
    row_options = RowOptions.among(locals())
    design, source, held, spelled = read_formula(
        formula,
        data,
        callers_names(),
        row_options,
        categorical=categorical,
        missing=missing,
        likelihood=options.likelihood,
        many_controls=treatment is not None,
    )
    options = _with_roles(options, design, spelled(linear) + held, spelled(nonlinear), spelled(treatment))
    return _results(design, source, options, progress)
