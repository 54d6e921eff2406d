"""Choose and combine kernels, C and the weight of rules by cross-validation.

`search` runs the three steps: `candidates` says what to try, `paths` fits each on the `folds` and
`scoring` judges it there, and `combination` makes one model of the best.
"""
