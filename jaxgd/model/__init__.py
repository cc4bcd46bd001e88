"""Turns a formula or a Python function into a differentiable model, and analyses its structure.

    a formula    ── formula/ ──┐                ┌── evaluation.py ──▶ values and derivatives, in compiled code
                               ├──▶ a jaxpr ────┤
    a function   ── python/  ──┘    (model.py)  └── graph.py ───────▶ linear parameters, like terms, values in NumPy

A jaxpr is JAX's record of a traced computation: a list of equations, each of which applies one primitive. Whatever
is known about a single operation is in the table in `operations.py`.

Three functions evaluate a model, since it has three representations. All take their arithmetic from that table or
from JAX's primitives, and the last two read the jaxpr through `jaxprs.walk`.

- `formula.evaluate` runs a parsed formula. Tracing it gives the jaxpr. It also serves formulas that never become a
  model, such as a left side or a test of rows.
- `evaluation.run` runs a jaxpr inside a compiled program, with derivatives that stay finite.
- `Graph.value` computes any one inner node in NumPy, so the search can try values without compiling anything.
"""
