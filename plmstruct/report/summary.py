"""What the summary says."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from plmstruct.data.design import Source
from plmstruct.discovery.verdict import Verdict
from plmstruct.inference.model import IdentifiedModel
from plmstruct.report.layout import Summary, Table
from plmstruct.sieve.dictionary import cliques, edges, neighbours

if TYPE_CHECKING:
    from plmstruct.inference.results import PLMResults


def blocks_of(verdict: Verdict) -> list[tuple[int, ...]]:
    """The largest sets of variables that all interact, a lone curve included."""
    found = [set(clique) for clique in cliques([*verdict.model, *((v,) for v in verdict.nonlinear)])]
    linked = neighbours(edges(verdict.model))
    for block in found:
        for v in sorted(linked):
            if block <= linked[v]:
                block.add(v)
    return sorted({tuple(sorted(block)) for block in found})


def structure_table(identified: IdentifiedModel) -> pd.DataFrame:
    verdict, variables = identified.verdict, identified.sample.design.variables
    linked, estimated = neighbours(edges(verdict.model)), {slope.variable for slope in identified.slopes}
    rows = []
    for v, variable in enumerate(variables):
        role = "nonlinear" if v in verdict.nonlinear else "linear" if v in estimated else "unidentified"
        reason = verdict.reasons[v]
        if role == "unidentified":
            reason = (
                identified.unidentified[(variable.labels or [variable.name])[0]].removeprefix("is ").split(", whose")[0]
            )
        partners = [variables[other].name for other in sorted(linked.get(v, ()))]
        p_value = np.nan if role == "unidentified" else verdict.p_values.get(v, np.nan)
        rows.append((role, reason, partners, p_value, verdict.shares.get(v, 0.0)))
    index = pd.Index([variable.name for variable in variables], name="variable")
    return pd.DataFrame(rows, index, ["role", "reason", "partners", "p_value", "variance_share"])


def model_line(identified: IdentifiedModel, source: Source) -> str:
    names = identified.sample.design.names
    parts = list(dict.fromkeys(names[slope.variable] for slope in identified.slopes))
    parts += [f"h({', '.join(names[v] for v in block)})" for block in blocks_of(identified.verdict)]
    return f"{source.response} ~ {' + '.join(parts) or 1}{' + fixed effects' * bool(identified.sample.absorber)}"


def _number(value: float, error: float) -> str:
    """Four decimals, unless that would leave the standard error under two digits or the number too long."""
    if np.isnan(value):
        return "-"
    if abs(value) >= 1e7 or (error < 1e-3 and abs(value) < 1e-3 and value):
        return f"{value:.2e}"
    return f"{value:.{1 if abs(value) >= 1e3 else 6 if error < 1e-3 and abs(value) < 10 else 4}f}"


def _estimates(title: str, table: pd.DataFrame, results: "PLMResults", alpha: float) -> Table:
    t_values = table["estimate"] / table["std_err"]
    rows = []
    for label, (value, error, low, high), t, p in zip(
        table.index, table.to_numpy(), t_values, results._p_values(t_values)
    ):
        statistics = ["-", "-"] if np.isnan(t) else [f"{t:.2f}" if abs(t) < 1e4 else f"{t:.0e}", f"{p:.3f}"]
        rows.append(
            [
                label,
                _number(value, error),
                _number(error, error),
                *statistics,
                _number(low, error),
                _number(high, error),
            ]
        )
    return Table(
        title, ["", "coef", "std err", "t", "P>|t|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"], rows, "lrrrrrr"
    )


def _p_value(p: float, alpha: float) -> str:
    if np.isnan(p):
        return "-"
    if p < min(0.001, alpha):
        return "<0.001" if alpha >= 0.001 else f"{p:.0e}"
    # Enough digits that rounding never carries it across alpha.
    return next(
        (text for digits in range(3, 12) if (float(text := f"{p:.{digits}f}") <= alpha) == (p <= alpha)), f"{p:.1e}"
    )


def _structure(identified: IdentifiedModel) -> Table:
    rows, table = [], structure_table(identified)
    for variable, (role, reason, partners, p_value, share) in zip(identified.sample.design.variables, table.to_numpy()):
        reading = f"factor, ref. {variable.levels[0]}" if variable.levels else variable.reading
        size = f"{share:.1%}" if share >= 5e-4 else "<0.1%" if role == "nonlinear" or share else "-"
        p_text = _p_value(p_value, identified.options.alpha)
        rows.append(
            [
                variable.name,
                reading,
                role,
                "see notes" if role == "unidentified" else reason,
                p_text,
                size,
                ", ".join(partners),
            ]
        )
    header = ["", "read as", "role", "reason", "adj. p", "share", "interacts with"]
    columns = len(header) - (not any(row[-1] for row in rows))
    return Table("Structure", header[:columns], [row[:columns] for row in rows], "llllrrl"[:columns])


def _facts(results: "PLMResults") -> Table:
    identified, source = results._identified, results._source
    design = identified.sample.design
    facts = [
        ("No. Observations:", f"{design.n:,}"),
        ("R-squared:", f"{results.rsquared:.3f}"),
        ("Rows dropped (missing):", f"{source.incomplete_rows:,}"),
        ("Adj. R-squared:", f"{results.rsquared_adj:.3f}"),
        ("Df Residuals:", f"{results.df_resid:,.0f}"),
        ("Covariance:", results._covariance.description),
        ("Method:", identified.options.method),
        ("Double selection:", "yes" if results.double_selection else "no"),
    ]
    if design.weights is not None:
        facts.append(("Weighted; zero weights:", f"{len(source.kept) - source.incomplete_rows - design.n:,}"))
    if design.absorb:
        facts.append(("Absorbed levels:", ", ".join(f"{codes.max() + 1:,}" for codes in design.absorb)))
    facts += [("", "")] * (len(facts) % 2)
    return Table("", [], [[*left, *right] for left, right in zip(facts[::2], facts[1::2])], "lrlr")


def data_notes(identified: IdentifiedModel) -> list[str]:
    """What the user must hear about even without reading the summary."""
    return [
        *(f"No estimate for {label}: it {why}." for label, why in identified.unidentified.items()),
        *identified.verdict.notes,
    ]


def summarise(results: "PLMResults", alpha: float) -> Summary:
    identified = results._identified
    tables, notes = [_facts(results), _structure(identified)], []
    if identified.verdict.p_values:
        notes.append(
            f"adj. p tests linearity, adjusted for the whole search (alpha = {identified.options.alpha:g}). 'linear' "
            "means that no curvature or interaction was detected, not that there is none."
        )
    if identified.verdict.shares:
        notes.append("share: the part of the variance of y that is due to the variable's curvature and interactions.")
    if len(results.params):
        slopes = results._table(results.params.to_numpy(), results.bse.to_numpy(), results.params.index, alpha)
        tables.append(_estimates("Linear coefficients", slopes, results, alpha))
    if len(effects := results.average_effects(alpha)):
        tables.append(_estimates("Average effects of nonlinear variables", effects, results, alpha))
        notes.append("An average effect is the mean derivative, or for a dummy or factor the mean contrast.")
        notes += results._average_effects.notes
    notes += data_notes(identified) + results.notes
    return Summary("Partially Linear Model Results", model_line(identified, results._source), tables, notes)
