"""What touches JAX's machinery: tracing, compiling, devices, and every interface that is private or unstable."""
