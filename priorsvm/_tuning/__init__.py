"""Choose and combine kernels, C and the weight of rules by cross-validation."""
