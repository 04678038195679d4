"""Draw docs/figure.png: python -m benchmarks.figure. The data are men's weekly wages in the March 1988 CPS (AER)."""

from pathlib import Path

from matplotlib import pyplot

import plmstruct
from benchmarks.real_data import load


def main() -> None:
    X, y = load("cps1988")
    res = plmstruct.fit(X.rename(columns={"parttime": "part-time"}), y.rename("log wage"))
    figure = res.plot(["experience", ("education", "part-time"), ("experience", "education")])
    figure.savefig(Path(__file__).parent.parent / "docs/figure.png", dpi=110)
    pyplot.close(figure)


if __name__ == "__main__":
    main()
