"""The kinds of term that are proposed from a residual's sums by one variable. A new kind is added to this list."""

from plmstruct.terms.calendar import Calendar
from plmstruct.terms.levels import Heaps, Point
from plmstruct.terms.season import Season
from plmstruct.terms.step import Step

DETAIL = Step, Point, Heaps, Calendar, Season
