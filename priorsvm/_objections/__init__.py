"""Quick tests, made at every fit, of whether the training rows contradict what was stated."""
