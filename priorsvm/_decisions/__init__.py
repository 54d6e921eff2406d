"""What to do: from a fitted function's values and the stated costs to an action."""
