"""Explanations of predictions, by Shapley values."""
