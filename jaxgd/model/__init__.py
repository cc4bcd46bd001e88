"""From a formula or a function to a differentiable model, and what is known of its structure."""
