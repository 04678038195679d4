"""The summary's tables."""

import math
import warnings

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.model import Model
from plmstruct.inference.treatment import overlap_notes
from plmstruct.results import goodness
from plmstruct.results.layout import Summary, Table
from plmstruct.results.names import model_line, short_label, straightness, structure_table, term_name, value_name
from plmstruct.results.notes import estimate_notes, listing, structure_notes, warnings_of

_MOST_ROWS = 25  # in a table, unless it is asked for in full
_MOST_ROWS_BESIDE_TREATMENT = 12
_MOST_LEVELS = 4  # shown one by one, in a table that is too long
_WIDEST = 11  # characters in a number


def numbers(values: Floats, errors: Floats) -> list[list[str]]:
    """Each row of ``values`` as text, all in one format that gives the least error two digits."""
    finite, errors = np.abs(values[np.isfinite(values)]), errors[np.isfinite(errors) & (errors > 0)]
    whole = len(f"{finite.max(initial=0):.0f}") + 2
    decimals = max(1 - math.floor(math.log10(max(errors.min(initial=1e9), 1e-8 * finite.max(initial=0)))), 0, 6 - whole)
    form = f".{decimals}f" if whole + decimals <= _WIDEST else ".3e"
    return [["-" if np.isnan(x) else format(x, form) for x in row] for row in values]


def p_text(p: float, alpha: float = 0.05) -> str:
    if np.isnan(p):
        return "-"
    if p < min(0.001, alpha):
        return "<0.001" if alpha >= 0.001 else f"{p:.0e}"
    # Enough digits that rounding never carries it across alpha.
    return next(
        (text for digits in range(3, 12) if (float(text := f"{p:.{digits}f}") <= alpha) == (p <= alpha)), f"{p:.1e}"
    )


def _fold(model: Model, table: pd.DataFrame, most: int) -> tuple[pd.DataFrame, list[str]]:
    """The rows to show, and what is left out: first the large factors, then the least clear of the rest."""
    left_out: list[str] = []
    for variable in sorted(model.design.variables, key=lambda variable: -len(variable.labels)):
        own = table.index.isin(variable.labels) if len(table) > most and len(variable.labels) > _MOST_LEVELS else None
        if own is not None and own.any():
            table, left_out = table[~own], [*left_out, f"{short_label(variable.name)} ({own.sum()} levels)"]
    clearest = (table.estimate / table.std_err).abs().rank(ascending=False, method="first", na_option="bottom") <= most
    return table[clearest], left_out + [short_label(label) for label in table.index[~clearest]]


def _estimates(
    title: str, table: pd.DataFrame, analysis: Analysis, alpha: float, most: int, ratio: str = ""
) -> list[Table]:
    """A column ``straight`` of the table is shown last."""
    if table.empty:
        return []
    table, left_out = _fold(analysis.model, table, most)
    t_values = table.estimate / (table.std_err + 1e-300)
    p_values = table.get("p_value", analysis.p_values(t_values))
    cells, rows = numbers(table.iloc[:, :4].to_numpy(), table.std_err.to_numpy()), []
    for label, (value, error, low, high), t, p in zip(table.index, cells, t_values, p_values):
        t_text = "-" if np.isnan(t) else f"{t:.2f}" if abs(t) < 1e4 else f"{t:.0e}"
        rows.append([short_label(label), value, error, t_text, p_text(p), low, high])
    letter = "t" if analysis.use_t else "z"
    header = ["", "coef", "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    if ratio:  # it takes the place of t, which the two columns before it give
        ratios = np.exp(table.estimate.to_numpy().clip(-700, 700))
        header[3] = ratio
        for row, (text,) in zip(rows, numbers(ratios[:, None], ratios * table.std_err.to_numpy())):
            row[3] = text
    footer = f"Not shown (see full=True): {listing(left_out, 10)}" if left_out else ""
    if "straight" in table:
        header.append("straight")
        rows = [[*row, f"{share:.2f}"] for row, share in zip(rows, table.straight)]
        for row in () if ratio else (header, *rows):  # t makes room for it
            del row[3]
    return [Table(title, header, rows, "l".ljust(len(header), "r"), footer)]


def _structure(model: Model, table: pd.DataFrame, most: int) -> Table:
    rows = []
    folded: dict[str, list[str]] = {"linear": [], "omitted": []}
    for v, (variable, row) in enumerate(zip(model.design.variables, table.itertuples(index=False))):
        if row.role in folded and v != model.verdict.options.treatment and (len(table) > most or row.role == "omitted"):
            folded[row.role].append(short_label(variable.name))
            continue
        reading = f"factor, ref. {variable.levels[0]}" if variable.levels else variable.reading
        share = (
            f"{row.variance_share:.1%}" if row.variance_share >= 5e-4 else "<0.1%" if row.role == "nonlinear" else "-"
        )
        reason = "see notes" if row.role == "unidentified" else row.reason
        partners = listing([short_label(name) for name in row.partners], 3 if most < math.inf else len(table))
        p_value = p_text(row.p_value, model.verdict.options.alpha)
        rows.append([short_label(variable.name), reading, row.role, reason, p_value, f"{row.edf:.1f}", share, partners])
    header, align = ["", "read as", "role", "reason", "adj. p", "edf", "share", "interacts with"], "llllrrrl"
    shown = [j for j in range(len(header)) if j not in (1, 7) or any(row[j] not in ("", "numeric") for row in rows)]
    titles = {"linear": "Linear", "omitted": "No detected effect, so left out"}
    footer = " ".join(
        f"{titles[role]} ({len(names):,}): {listing(names, 15)}." for role, names in folded.items() if names
    )
    return Table(
        "Structure",
        [header[j] for j in shown],
        [[row[j] for j in shown] for row in rows],
        "".join(align[j] for j in shown),
        footer,
    )


def _facts(analysis: Analysis) -> Table:
    model, source, design = analysis.model, analysis.model.source, analysis.model.design
    fit = goodness.Goodness(analysis)
    facts = [
        ("No. Observations:", f"{design.n:,}"),
        ("R-squared:", f"{fit.rsquared:.3f}") if model.family.is_linear else ("Family:", model.family.name),
        ("Rows dropped (missing):", f"{source.incomplete_rows:,}"),
        ("Adj. R-squared:", f"{fit.rsquared_adj:.3f}")
        if model.family.is_linear
        else ("Deviance explained:", f"{fit.explained:.3f}"),
        ("Df Residuals:", f"{fit.df_resid:,.1f}".removesuffix(".0")),
        ("Covariance:", analysis.covariance.description),
        ("Method:", model.verdict.options.method),
        ("Double selection:", "yes" if analysis.study.double_selection else "no"),
    ]
    if source.event is not None:
        facts.append(("Event:", f"{source.response} = {source.event}"))
    if design.weights is not None:
        zeros = len(source.kept) - source.incomplete_rows - source.zero_groups[1] - design.n
        facts.append(("Weighted; zero weights:", f"{zeros:,}"))
    if design.absorb:
        facts.append(("Absorbed levels:", ", ".join(f"{codes.max() + 1:,}" for codes in design.absorb)))
    if source.zero_groups[0]:
        kind = "only zeros" if model.family.name == "poisson" else "one outcome"
        facts.append((f"Groups dropped ({kind}):", "{:,} ({:,} rows)".format(*source.zero_groups)))
    if source.time_name is not None:
        facts.append(("Time:", source.time_name))
    facts += [("", "")] * (len(facts) % 2)
    return Table("", [], [[*left, *right] for left, right in zip(facts[::2], facts[1::2])], "lrlr")


def _treatment(analysis: Analysis, slopes: pd.DataFrame, alpha: float, ratio: str) -> tuple[list[Table], list[str]]:
    model, v = analysis.model, analysis.model.verdict.options.treatment
    assert v is not None
    design, name, notes = model.design, model.design.names[v], []
    tables = _estimates(f"Treatment: {name}", slopes, analysis, alpha, len(slopes), ratio)
    if analysis.study.instrumented:
        f, low, high, _ = analysis.first_stage(alpha)
        interval = "empty: the instruments disagree" if np.isnan(low) else f"[{low:.4g}, {high:.4g}]"
        notes.append(
            f"Instruments: {listing(list(model.source.instrument_names))}. Their effective F is {f:.1f}, and the "
            f"Anderson-Rubin interval for {name} is {interval}."
        )
    elif not analysis.why_no_treatment_effects:
        effects, arms = analysis.treatment_effects(alpha), analysis.study.arms
        tables += _estimates("Treatment effects, doubly robust", effects, analysis, alpha, len(effects))
        high, low = (value_name(design.variables[v], design.values[v][arm][0]) for arm in (arms.treated, ~arms.treated))
        notes.append(
            f"The effects compare {short_label(name)} = {high} (treated) with {low}. ATE is the effect on all rows, "
            "ATT on the treated, and ATO on those that could have been in either arm."
        )
        overlap = (
            f"Overlap: {np.count_nonzero(arms.overlapping & arms.treated):,} of {arms.treated.sum():,} treated rows "
            f"and {np.count_nonzero(arms.overlapping & ~arms.treated):,} of {(~arms.treated).sum():,} untreated ones "
            "have counterparts in the other arm."
        )
        notes.append(" ".join([overlap, *overlap_notes(list(effects.index), arms.unmatched())]))
    if model.verdict.options.omitted - {v}:
        notes.append(
            f"The model's controls were selected for predicting {model.source.response} or {short_label(name)}. Only "
            "the treatment's intervals allow for that selection. With as many controls as rows, they assume that few "
            "of the controls matter."
        )
    if v in model.verdict.nonlinear:
        notes.append(
            f"The effect of {name} varies, so its slope is a weighted mean of the effects. A straight line carries "
            f"{straightness(model, v):.0%} of what it explains."
        )
    return tables, notes


def summarise(analysis: Analysis, alpha: float, full: bool) -> Summary:
    model, treatment = analysis.model, analysis.model.verdict.options.treatment
    most: int = math.inf if full else _MOST_ROWS if treatment is None else _MOST_ROWS_BESIDE_TREATMENT  # type: ignore[assignment]
    ratio = {"logit": "odds ratio", "poisson": "rate ratio"}.get(model.family.name, "")
    slopes, tables = analysis.with_tests(analysis.slopes, alpha), [_facts(analysis)]
    notes: list[str] = []
    if treatment is not None:
        own = slopes.index.isin(model.design.variables[treatment].labels)
        with warnings.catch_warnings(action="ignore"):  # the notes say it
            leading, notes = _treatment(analysis, slopes[own], alpha, ratio)
        tables, slopes = tables + leading, slopes[~own]
    structure = structure_table(model)
    tables += [_structure(model, structure, most)]
    tables += _estimates("Linear coefficients", slopes, analysis, alpha, most, ratio)
    straight = {slope.label: structure.straight.iloc[slope.variable] for slope in model.slopes}
    curved = analysis.with_tests(analysis.nonlinear_slopes, alpha)
    curved["straight"] = curved.index.map(straight)
    tables += _estimates("Slopes of nonlinear variables", curved, analysis, alpha, most, ratio)
    jumps = analysis.joint([analysis.study.jumps])
    heights = analysis.table(jumps.values, jumps.errors, [term_name(model, key) for key in jumps.labels], alpha)
    tables += _estimates("Jumps, beside the curves", heights, analysis, alpha, most)
    notes += [*structure_notes(model), *estimate_notes(analysis), *warnings_of(model)]
    return Summary("Partially Linear Model Results", model_line(model, None if full else most), tables, notes)
