"""Formulas such as ``y ~ a*exp(-t/tau) + c``. Other folders import these names from here."""

from jaxgd.model.formula.binding import Binding, MissingColumn, bind, coefficient, match_column
from jaxgd.model.formula.evaluation import COMPARISONS, CONSTANTS, FUNCTIONS, evaluate
from jaxgd.model.formula.parser import Expression, Formula, Instruction, applied, names_in, parse, variable

__all__ = [
    "COMPARISONS",
    "CONSTANTS",
    "FUNCTIONS",
    "Binding",
    "Expression",
    "Formula",
    "Instruction",
    "MissingColumn",
    "applied",
    "bind",
    "coefficient",
    "evaluate",
    "match_column",
    "names_in",
    "parse",
    "variable",
]
