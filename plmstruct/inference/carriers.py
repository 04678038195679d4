"""Regressors that have a slope of their own but move with another variable: written products, and its square."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.data.design import ProductPart
from plmstruct.inference.model import IdentifiedModel
from plmstruct.sieve.curves import UNEXPLAINED, curve_through
from plmstruct.sieve.sample import Sample

Function = Callable[[Floats], Floats]
_UNEXPLAINED_IF_WRITTEN = 0.3  # which rules out a lag


@dataclass(frozen=True)
class Carrier:
    """The regressor is ``rest`` times these functions of the variable."""

    slope: Floats  # as a functional
    rest: Floats
    functions: list[Function]

    def __call__(self, x: Floats) -> Floats:
        return np.prod([function(x) for function in self.functions], axis=0, dtype=float)

    @property
    def is_straight(self) -> bool:
        return self.functions == [np.asarray]


def _as_function(sample: Sample, variable: int, part: ProductPart) -> Function | None:
    """The part as a function of the variable, if it is one. A dummy cut from the variable has an effect of its own."""
    own, basis, x = sample.design.variables[variable], sample.dictionary.bases[variable], sample.design.values[variable]
    if part.parent == own.name:
        codes = [code for code, level in enumerate(own.levels or ()) if level == part.level]
        return np.asarray if own.levels is None else lambda x: np.isin(x, codes)
    is_dummy = np.isin(part.values, (part.values.min(), part.values.max())).all()
    if own.levels or not basis.depth or (is_dummy and basis.depth > 1):
        return None
    (coefficients,), left = curve_through(sample.dictionary, variable, x, part.values[None])

    def curve(x: Floats) -> Floats:
        ladder = np.empty((basis.depth, len(x)))
        basis.fill_ladder(x, ladder)
        return coefficients[0] + coefficients[1:] @ ladder

    if part.inputs == [own.name] and 1e-10 < left < _UNEXPLAINED_IF_WRITTEN:  # a kink, say
        knots, first = np.unique(x, return_index=True)
        heights = part.values[first]
        return lambda x: np.interp(x, knots, heights)
    return curve if left < UNEXPLAINED else None


def carriers_of(
    model: IdentifiedModel, variable: int, products: Mapping[str, Sequence[ProductPart]]
) -> Iterator[Carrier]:
    design = model.sample.design
    derived = {
        (name := design.names[v]): [ProductPart(name, name, None, [], design.values[v])]
        for v, parent in model.verdict.determined_by.items()
        if parent == variable
    }
    regressors = derived | dict(products)
    known: dict[tuple[str, ...], Function | None] = {}

    def function_of(part: ProductPart) -> Function | None:
        """A column that multiplies a factor is a part of one product for each level."""
        if (key := (part.label, *part.inputs)) not in known:
            known[key] = _as_function(model.sample, variable, part)
        return known[key]

    for slope, functional in zip(model.slopes, model.slope_functionals):
        parts = [(part, function_of(part)) for part in regressors.get(slope.label, ())]
        if functions := [function for _, function in parts if function]:
            rest = np.prod([np.ones(design.n), *(part.values for part, function in parts if not function)], axis=0)
            yield Carrier(functional, rest, functions)
