"""A package of release 0.1.0."""
