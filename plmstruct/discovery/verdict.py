"""What stage 1 is asked, and what it answers."""

from dataclasses import dataclass, field

from plmstruct.hessian.path import Path
from plmstruct.sieve.dictionary import Model


@dataclass(frozen=True)
class Options:
    held: frozenset[int] = frozenset()
    forced: frozenset[int] = frozenset()
    alpha: float = 0.05
    min_effect: float = 0.0
    method: str = "adaptive"
    seed: int = 0


@dataclass(frozen=True)
class Finding:
    """One method's answer. A variable has a p-value if it was tested."""

    model: Model
    p_values: dict[int, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    path: Path | None = None


@dataclass(frozen=True)
class Verdict:
    model: Model
    nonlinear: frozenset[int]
    reasons: dict[int, str]
    p_values: dict[int, float]
    shares: dict[int, float]
    determined_by: dict[int, int]  # variables that are a smooth function of one other variable
    steps: dict[int, int]  # dummies and factors that are cut from one other variable
    notes: tuple[str, ...]
    path: Path | None
