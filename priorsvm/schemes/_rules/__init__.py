"""Rules that assert a class, on a mesh of points or on their whole region."""
