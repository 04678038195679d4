"""The summary's tables."""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from plmstruct.arrays import TINY
from plmstruct.errors import listing
from plmstruct.inference.analysis import Analysis, as_ratios
from plmstruct.inference.model import Model
from plmstruct.inference.survival import proportional_hazards
from plmstruct.inference.treatment_effects import treatment_effects, why_no_effects
from plmstruct.results.goodness import Goodness
from plmstruct.results.layout import Summary, Table
from plmstruct.results.names import model_line, short_label, structure_table
from plmstruct.results.notes import adjustment_notes, hazards_note, slope_notes, structure_notes, warnings_of
from plmstruct.results.numbers import in_one_format, p_text, ratio_texts, t_text
from plmstruct.results.treatment_notes import contrast_of, treatment_notes

_MAX_ROWS = 25  # in a table, unless it is asked for in full
_MAX_ROWS_BESIDE_TREATMENT = 12
_MAX_LEVELS = 4  # shown one by one, in a table that is too long
_ALL_ROWS = sys.maxsize


def _folded(model: Model, table: pd.DataFrame, max_rows: int) -> tuple[pd.DataFrame, list[str]]:
    """The rows to show, and what is left out: first the large factors, then the least clear of the rest."""
    left_out = []
    for variable in sorted(model.design.variables, key=lambda variable: -len(variable.labels)):
        if len(table) <= max_rows or len(variable.labels) <= _MAX_LEVELS:
            break
        is_own = table.index.isin(variable.labels)
        if is_own.any():
            table = table[~is_own]
            left_out.append(f"{short_label(variable.name)} ({is_own.sum()} levels)")
    ranks = (table.estimate / table.std_err).abs().rank(ascending=False, method="first", na_option="bottom")
    return table[ranks <= max_rows], left_out + list(map(short_label, table.index[ranks > max_rows]))


def _table_of(title: str, columns: dict[str, list[str]], on_the_left: set[str], footer: str) -> Table:
    align = "".join("l" if header in on_the_left else "r" for header in columns)
    return Table(title, list(columns), list(map(list, zip(*columns.values()))), align, footer)


@dataclass(frozen=True)
class _Estimates:
    """Tables of estimates, with intervals at the level 1 - alpha."""

    analysis: Analysis
    alpha: float

    def __call__(self, title: str, table: pd.DataFrame, max_rows: int = _ALL_ROWS, ratio: str = "") -> list[Table]:
        """One table, or none if it is empty. With a ``ratio``, the interval is that ratio's."""
        if table.empty:
            return []
        table, left_out = _folded(self.analysis.model, table, max_rows)
        values, errors, lows, highs = zip(*in_one_format(table.iloc[:, :4].to_numpy(), table.std_err.to_numpy()))
        letter = "t" if self.analysis.use_t else "z"
        columns = {"": list(map(short_label, table.index)), "coef": list(values), "std err": list(errors)}
        if not ratio and "straight" not in table:
            columns[letter] = list(map(t_text, table.estimate / (table.std_err + TINY)))
        columns[f"P>|{letter}|"] = list(map(p_text, table.p_value))
        if ratio:
            ratios = as_ratios(table)[["estimate", "ci_lower", "ci_upper"]].to_numpy()
            centres, lows, highs = zip(*map(ratio_texts, ratios))
            columns[ratio] = list(centres)
        columns[f"[{self.alpha / 2:g}"] = list(lows)
        columns[f"{1 - self.alpha / 2:g}]"] = list(highs)
        if "straight" in table:
            columns["straight"] = [f"{share:.2f}" for share in table.straight]
        footer = f"Not shown (see full=True): {listing(left_out, 10)}" if left_out else ""
        return [_table_of(title, columns, {""}, footer)]


def _share_text(share: float, role: str) -> str:
    if share >= 5e-4:
        return f"{share:.1%}"
    return "<0.1%" if role == "nonlinear" else "-"


def _structure(model: Model, table: pd.DataFrame, hazards: pd.Series | None, max_rows: int) -> Table:
    """A long table lists its linear variables in the footer. ``hazards`` are the p-values of proportional hazards."""
    variables = model.design.variables
    is_folded = (table.role == "omitted") | ((table.role == "linear") & (len(table) > max_rows))
    is_folded &= np.arange(len(table)) != model.treatment
    footer = []
    for role, title in (("linear", "Linear"), ("omitted", "No detected effect, so left out")):
        names = list(map(short_label, table.index[is_folded & (table.role == role)]))
        if names:
            footer.append(f"{title} ({len(names):,}): {listing(names, 15)}.")

    readings = [f"factor, ref. {variable.levels[0]}" if variable.levels else variable.reading for variable in variables]
    shown = table.assign(reading=readings)[~is_folded]
    max_partners = len(table) if max_rows == _ALL_ROWS else 3
    columns = {
        "": list(map(short_label, shown.index)),
        "read as": list(shown.reading),
        "role": list(shown.role),
        "reason": list(shown.reason.where(shown.role != "unidentified", "see notes")),
        "adj. p": [p_text(p_value, model.verdict.options.alpha) for p_value in shown.p_value],
        **({} if hazards is None else {"PH p": list(map(p_text, hazards.reindex(shown.index)))}),
        "edf": [f"{edf:.1f}" for edf in shown.edf],
        "share": list(map(_share_text, shown.variance_share, shown.role)),
        "interacts with": [listing(list(map(short_label, names)), max_partners) for names in shown.partners],
    }
    for header in ("read as", "interacts with"):
        if set(columns[header]) <= {"", "numeric"}:
            del columns[header]
    return _table_of("Structure", columns, set(columns) - {"adj. p", "PH p", "edf", "share"}, " ".join(footer))


def _facts(analysis: Analysis) -> Table:
    model = analysis.model
    source = model.source
    design = model.design
    goodness = Goodness(analysis)
    first, second = model.likelihood.fit_statistics(model.fit, goodness.explained, goodness.adjusted)
    facts = [
        ("No. Observations:", f"{design.n:,}"),
        first,
        ("Rows dropped (missing):", f"{source.incomplete_rows:,}"),
        second,
        ("Df Residuals:", f"{goodness.df_resid:,.1f}".removesuffix(".0")),
        ("Covariance:", analysis.covariance.description),
        ("Method:", model.verdict.options.method),
        ("Double selection:", "yes" if analysis.study.double_selection else "no"),
    ]
    stuck_groups, stuck_rows = source.zero_groups
    if source.event is not None:
        facts.append(("Event:", source.event if design.follow_up else source.response_label))
    if design.trials is not None:
        facts.append(("No. Trials:", f"{design.trials.sum():,.0f}"))
    if "weights" in source.given:
        zeros = len(source.kept) - source.incomplete_rows - stuck_rows - design.n
        facts.append(("Weighted; zero weights:", f"{zeros:,}"))
    if design.absorb:
        facts.append(("Absorbed levels:", ", ".join(f"{codes.max() + 1:,}" for codes in design.absorb)))
    if stuck_groups:
        facts.append((f"Groups dropped ({model.likelihood.stuck_groups}):", f"{stuck_groups:,} ({stuck_rows:,} rows)"))
    if source.time_name is not None:
        facts.append(("Time:", source.time_name))
    facts += [("", "")] * (len(facts) % 2)
    return Table("", [], [[*left, *right] for left, right in zip(facts[::2], facts[1::2])], "lrlr")


def _treatment(estimates: _Estimates, v: int, slopes: pd.DataFrame, max_rows: int) -> list[Table]:
    """Where groups and periods set the treatment, the ATT leads; otherwise the slope does."""
    analysis = estimates.analysis
    model = analysis.model
    study = analysis.study
    contrast = contrast_of(model, v)
    ratio = model.likelihood.ratio_name(model.design)
    if why_no_effects(analysis):
        tables = estimates(f"Treatment: {contrast}", slopes, ratio=ratio)
        if study.instrumented:
            name = short_label(model.design.names[v])
            tables += estimates(f"First stage: {name}", analysis.stage(1, estimates.alpha).dropna(), max_rows)
            tables += estimates(
                f"Reduced form: {model.source.response}", analysis.stage(0, estimates.alpha).dropna(), max_rows
            )
        return tables
    effects = treatment_effects(analysis, estimates.alpha).dropna()
    title = study.comparison.title
    if study.setting_factors:
        return estimates(f"Treatment: {contrast}, {title}", effects) + estimates("Two-way slope", slopes, ratio=ratio)
    return estimates(f"Treatment: {contrast}", slopes, ratio=ratio) + estimates(title, effects)


def _slopes_and_jumps(estimates: _Estimates, slopes: pd.DataFrame, straight: pd.Series, max_rows: int) -> list[Table]:
    analysis = estimates.analysis
    model = analysis.model
    ratio = model.likelihood.ratio_name(model.design)
    curved = analysis.with_tests(analysis.nonlinear_slopes, estimates.alpha)
    curved["straight"] = curved.index.map({slope.label: straight.iloc[slope.variable] for slope in model.slopes})
    heights = analysis.table(analysis.joint([analysis.study.jumps]), estimates.alpha)
    return [
        *estimates("Linear coefficients", slopes, max_rows, ratio),
        *estimates("Slopes of nonlinear variables", curved, max_rows, ratio),
        *estimates("Jumps, beside the curves", heights, max_rows),
    ]


def summarise(analysis: Analysis, alpha: float, full: bool) -> Summary:
    model = analysis.model
    v = model.treatment
    max_rows = _ALL_ROWS if full else _MAX_ROWS if v is None else _MAX_ROWS_BESIDE_TREATMENT
    estimates = _Estimates(analysis, alpha)
    slopes = analysis.with_tests(analysis.slopes, alpha)
    shown = list(slopes.index)
    tables = [_facts(analysis)]
    notes: list[str] = []
    if v is not None:
        is_treatment = slopes.index.isin(model.design.variables[v].labels)
        with warnings.catch_warnings(action="ignore"):  # the notes say it
            tables += _treatment(estimates, v, slopes[is_treatment], max_rows)
            notes += treatment_notes(analysis, v, alpha)
        shown = list(slopes.index[is_treatment])
        slopes = slopes[~is_treatment]

    structure = structure_table(model)
    hazards = proportional_hazards(model)["adjusted_p"] if model.design.follow_up else None
    tables.append(_structure(model, structure, hazards, max_rows))
    if hazards is not None:
        notes.append(hazards_note(hazards, alpha))
    notes += structure_notes(model)
    if full or v is None:
        tables += _slopes_and_jumps(estimates, slopes, structure.straight, max_rows)
        notes += [*slope_notes(analysis), *adjustment_notes(analysis), *analysis.notes()]
    else:
        notes += [*adjustment_notes(analysis), *analysis.notes(shown)]
        notes.append("The controls' slopes are no causal effects, and are not shown: see full=True.")
    notes += warnings_of(model)
    return Summary("Partially Linear Model Results", model_line(model, max_rows), tables, notes)
