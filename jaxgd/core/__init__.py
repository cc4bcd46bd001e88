"""The MSE, the loop and the step rules: pure JAX, safe under `jit` and `vmap`, in the dtype of the caller."""
