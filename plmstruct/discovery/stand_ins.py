"""Closely related variables, among which a curve or an interaction has no sure owner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import TINY, Floats
from plmstruct.basis.functions import column_of
from plmstruct.data.sampling import SUBSAMPLE_ROWS, subsample
from plmstruct.discovery.scores import Remainder, Scores
from plmstruct.discovery.selector import ENTRY
from plmstruct.fitting.reml import Fit
from plmstruct.terms.base import Block, Term
from plmstruct.terms.curve import FIRST_RESOLUTION
from plmstruct.terms.multiplicity import Candidates

CLOSE = 0.5  # the least correlation of a stand-in
_UNDECIDED = 0.05  # a term's adjusted p-value given a stand-in, above which either could be the owner


@dataclass(frozen=True, kw_only=True)
class StandIn:
    """The term ``contested`` of ``owner`` could as well be ``blocks``, of ``variable``."""

    owner: int
    variable: int
    contested: Term
    blocks: list[Block]
    p_value: float  # of the contested term; 0 if the owner's own p-value rests on it


def closeness(fit: Fit, variables: Sequence[int]) -> Floats:
    """Variables by variables: the greatest correlation between their lines and first bends. A factor has none."""
    basis, design = fit.sample.basis, fit.sample.design
    numeric = [v for v in variables if not basis.has_levels(v)]
    lines = [basis.lines(v)[0] for v in numeric]
    bends = [column_of(*basis.of_degree(v, 2)) for v in numeric]
    matrix = basis.evaluate(design.values, lines + bends, subsample(design, SUBSAMPLE_ROWS))
    matrix -= matrix.mean(axis=1, keepdims=True)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True) + TINY
    correlations = np.abs(matrix @ matrix.T).reshape(2, len(numeric), 2, len(numeric))
    found = np.zeros((len(design.variables),) * 2)
    found[np.ix_(numeric, numeric)] = correlations.max(axis=(0, 2))
    return found


def find_stand_ins(
    owner: int, best: Term, scores: list[Scores], others: list[int], candidates: Candidates, scale: float
) -> Iterator[StandIn]:
    """Those of ``others`` that, in the owner's place in one of its terms, take most of its evidence and leave little.

    ``scores`` are those of the owner's terms against the fit without them, and ``scale`` is their variance.
    """
    basis = candidates.basis

    def p_value(own: Scores) -> float:
        return own.classical(scale, own.remainder.fit.df).min() * own.block.term.multiplicity(candidates)

    def signal(own: Scores) -> float:
        return float(own.effects @ own.effects) - len(own.effects) * scale

    trials = []
    for alone in scores:
        term = alone.block.term
        for other in others if term == best or p_value(alone) <= ENTRY else ():
            substitutes = term.substitutes(basis, owner, other)
            blocks = [new.block(basis, FIRST_RESOLUTION - (len(new.variables) > 1)) for new in substitutes]
            trials.append((alone, other, [block for block in blocks if block.columns]))
    if not trials:
        return
    every_block = [block for alone, _, blocks in trials for block in (alone.block, *blocks)]
    rest = Remainder.of(scores[0].remainder.fit, every_block)
    for alone, other, blocks in trials:
        term = alone.block.term
        left = rest.in_turn([*blocks, alone.block])[-1]
        if blocks and p_value(left) > _UNDECIDED and signal(left) < signal(alone) / 2:
            own_p_value = 0.0 if term == best else p_value(alone)
            yield StandIn(owner=owner, variable=other, contested=term, blocks=blocks, p_value=own_p_value)
