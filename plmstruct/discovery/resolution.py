"""How fine each term is: resolution follows the data."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from plmstruct.fitting.reml import REML_STEPS, Fit
from plmstruct.terms.base import Block
from plmstruct.terms.curve import curve_block

_LARGE_MODEL = 250  # penalised columns, at which one more costs double
_COST_POWER = 6
_MIN_EDF_TO_REFINE = 0.2  # of a column; with less, REML has found next to nothing there
_MAX_COLUMN_EDF = 0.99
_RECALIBRATE = 0.2  # the change in the log of the design effect that is worth a refit


def with_curves(fit: Fit, blocks: Iterable[Block], variables: Iterable[int] = ()) -> list[Block]:
    """These blocks, with the curves that they bring along and those of ``variables``."""
    basis = fit.sample.basis
    found = {block.term: block for block in blocks}
    curved = {v for term in found for v in term.curved_variables}.union(variables)
    for v in filter(basis.can_curve, sorted(curved)):
        curve = curve_block(basis, v)
        found[curve.term] = max(found.get(curve.term, curve), curve, key=lambda block: block.resolution)
    return list(found.values())


def crowding(columns: int) -> float:
    """The factor on the cost of a column, in a model with so many penalised ones. It bounds the time of a search."""
    return 1 + (columns / _LARGE_MODEL) ** _COST_POWER


def _finer(fit: Fit, block: Block, columns: int) -> Block:
    """The block at its next resolution, if the columns that this adds are expected to gain more than they cost."""
    term = block.term
    start = block.ends[-2] if block.resolution else 0
    mean_edf = min(fit.edf[fit.spans[term]][start:].mean(), _MAX_COLUMN_EDF)
    if mean_edf < _MIN_EDF_TO_REFINE:
        return block
    finer = term.block(fit.sample.basis, block.resolution + 1)

    # A column with the signal-to-noise ratio s has the edf s / (1 + s), and lowers the scaled RSS by s^2 / (1 + s).
    # The new columns' ratios are those of the finest present ones, times the ratio of their prior variances.
    prior = fit.components[term] @ finer.priors
    size = len(block.columns)
    ratios = mean_edf / (1 - mean_edf) * prior[size:] / prior[start:size].mean()
    expected_gain = np.sum(ratios**2 / (1 + ratios))
    cost = 1 + term.column_cost * crowding(columns + len(ratios)) * len(ratios) * fit.sample.n
    return finer if expected_gain > cost else block


def finer_blocks(fit: Fit) -> list[Block]:
    columns = len(fit.columns) - fit.unpenalised
    finer = []
    for block in fit.blocks:
        finer.append(_finer(fit, block, columns))
        columns += len(finer[-1].columns) - len(block.columns)
    return finer


def calibrated(fit: Fit, steps: int = REML_STEPS) -> Fit:
    """With REML's error variance inflated by the design effect, which later fits keep.

    That is measured at convergence: a row that the last weights took to be certain, and wrongly, could make it huge.
    """
    if not fit.terms or abs(math.log(fit.design_effect / fit.inflation)) < _RECALIBRATE:
        return fit
    inflation = fit.converged(steps=2).design_effect
    return replace(fit, inflation=inflation).refit(fit.blocks, steps).converged()


def refine(fit: Fit, blocks: Sequence[Block], steps: int = REML_STEPS, calibrate: bool = False) -> Fit:
    """Fit these blocks by REML, raising each one's resolution as far as the data ask."""
    fit = fit.refit(blocks, steps).converged(steps=2)
    if calibrate:
        fit = calibrated(fit, steps)
    finer = finer_blocks(fit)
    return fit if finer == fit.blocks else refine(fit, finer, steps)
