"""What touches JAX's machinery: tracing, devices and threads, and every interface that is private or unstable."""
