"""Finds the lowest minimum of a fit that has no starting guess, or only part of one.

The method is multistart with variable projection: draw many values of the nonlinear parameters, solve for the linear
ones exactly, and descend from the best. No model is known by name. `driver.find_minima` is the way in, and the steps
are these, in order.

 1. Read the model. `roles` says what each nonlinear parameter does, such as shifting x or scaling an exponent, and so
    what size it must have. A function that cannot be traced shows its linear parameters in `host_trials`.
 2. Shrink the data. `row_sampling` reduces a long curve to about a thousand rows. Under a robust loss, `outliers` then
    removes the gross outliers, so that the rest of the search can be plain least squares. `subsample` holds the rows
    that are left, with their statistics.
 3. Draw starts. `starts` sizes each parameter by its role from a few random rows, and takes frequencies from
    `periodogram`.
 4. Descend. `rounds` scores the starts and gives ever more steps to ever fewer of them, by the variable projection in
    `projection`. `aliases` moves each frequency to its lowest alias. The results are the *ends* of `ends`.
 5. Repeat. `multistart` runs further rounds, mostly from variations of the best minima, until they make no progress.
    `budgets` says how large the rounds are.
 6. List the minima. `listing` merges the ends that give the same curve, and keeps those that deserve a closer look.
 7. Tidy them. `canonical` makes widths positive, phases small and like terms ordered, by the `symmetries` of the model.

The caller, `jaxgd.policy`, then takes two more steps.

 8. `polish` refines the minima on all the rows and under the true loss, so that they can be compared.
 9. `twins` finds other parameters that give the same curve as the best minimum, and chooses among them.

Three kinds of problem get a variant of steps 3 to 5:

- `sums` builds a sum of many like terms, such as peaks, one term at a time, with the linear algebra in `terms`;
- `widening` fits a wave of changing frequency on a few cycles first, and then on ever more;
- `pilot` searches a few curves of a large batch, and starts the others from their answers.

`plain_starts` has the starts that go through no search, and `tolerances` has the folder's tolerances and thresholds.
Budgets, such as numbers of steps and draws, and the odds of the start sampler stand beside their use.

Throughout, p is the number of free parameters, and `curves` is an array of indices of curves. `init` holds the user's
values, with NaN for those that were not given. All draws come from one generator, so their order is part of the result.
"""
