"""Sizes past which a request is refused. docs/limits.md explains each."""

MIN_ROWS = 10
MIN_SPARE_ROWS = 5  # beyond one for each coefficient
MIN_DF = 3  # residual degrees of freedom of the linear model
MAX_VARIABLES = 500
MAX_LINEAR_COLUMNS = 2_000  # a factor counts one for each level but the first
MAX_CONTROLS = 5_000  # replaces both limits above when there is a treatment
MAX_LEVELS = 1_000
MAX_UNDECLARED_LEVELS = 100
MAX_CELLS = 500_000_000  # rows times linear columns
MAX_DIGITS = 100  # orders of magnitude, in the range of a column and in its ratio to that of y
MAX_EXPORT_COLUMNS = 5_000
MAX_EXPORT_CELLS = 50_000_000  # statsmodels holds several copies
MAX_GROUPS = 50
MAX_GROUP_CELLS = 25_000_000  # rows times estimates, with by=
MAX_HESSIAN_COLUMNS = 60
MAX_HESSIAN_BYTES = 2 * 2**30
MAX_DENSE_EFFECTS = 2_000  # levels of the absorbed factors, the largest aside, for which leverage is available
