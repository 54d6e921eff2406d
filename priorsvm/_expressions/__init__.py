"""The rule language: parsing, regions, and meshes of points inside them."""
