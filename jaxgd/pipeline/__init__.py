"""One call of `fit` or `fit_many`, from the user's arguments to an `Estimate`.

steps                 the steps in order. Start here
planning              turns the curves and the options into problems for the solver
solving               runs the policy on those problems, and gathers one estimate
function_init         what a Python function adds to init
function_checks       which rows such a function is given, and whether its translation to JAX is right
impossible_rows       explains a divergence by rows at which the model is never finite
captured_parameters   warns of a constant column that has taken the place of a parameter
"""

from jaxgd.pipeline.steps import Outcome, run

__all__ = ["Outcome", "run"]
