"""What is learned: from settings and rows to one convex problem, and on to a predictor."""
