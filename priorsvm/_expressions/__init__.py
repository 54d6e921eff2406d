"""The rule language: parsing, evaluation, regions, and meshes of points inside them."""
