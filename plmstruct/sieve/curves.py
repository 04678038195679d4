"""Writing a column as a function of one variable."""

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.sieve.blocks import Block, split_rows, sum_over
from plmstruct.sieve.dictionary import Dictionary

UNEXPLAINED = 2e-4  # share of a column's variance, below which the rest is taken for approximation error


def curve_through(dictionary: Dictionary, variable: int, x: Floats, targets: Floats) -> tuple[Floats, float]:
    """Coefficients of each target on the constant and the variable's ladder, and the largest share left over."""
    basis = dictionary.bases[variable]
    size, centres = basis.depth + 1, targets.mean(axis=1, keepdims=True)

    def cross(block: Block) -> Floats:
        matrix = np.ones((size + len(targets), len(x[block.rows])))
        basis.fill_ladder(x[block.rows], matrix[1:size])
        matrix[size:] = targets[:, block.rows] - centres
        return np.dot(matrix, matrix.T)

    gram = sum_over(split_rows(len(x)), cross)
    coefficients = np.linalg.lstsq(gram[:size, :size], gram[:size, size:], rcond=1e-13)[0]
    explained = (coefficients * gram[:size, size:]).sum(axis=0) / (gram.diagonal()[size:] + 1e-300)
    coefficients[0] += centres[:, 0]
    return coefficients.T, float(1 - explained.min())
