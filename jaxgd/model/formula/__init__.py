"""Formulas such as ``y ~ a*exp(-t/tau) + c``. Other folders import what they need from here.

`parse` reads the text into postfix instructions, and never executes it. `bind` decides which of its names are columns
of the data and which are parameters. `evaluate` runs the instructions in NumPy or in JAX.
"""

from jaxgd.model.formula.binding import Binding, bind
from jaxgd.model.formula.columns import MissingColumn, match_column
from jaxgd.model.formula.evaluation import COMPARISONS, CONSTANTS, FUNCTIONS, evaluate
from jaxgd.model.formula.expression import Expression, Formula, Instruction, applied, names_in, variable
from jaxgd.model.formula.parser import parse
from jaxgd.model.formula.r_style import coefficient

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
