"""Model in, model out: a training step, exposed state, other weights."""
