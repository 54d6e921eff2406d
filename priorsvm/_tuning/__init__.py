"""Choose and combine kernels, C and the weight of rules by cross-validation.

`candidates` says what to try, and `folds` on which rows. `paths` fits a given kernel over the grid,
and `stacking` the default, learned ones. `search` runs them, and makes one model of the best.
"""
