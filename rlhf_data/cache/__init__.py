"""Immutable entries of ragged token arrays, and the folder that holds them."""
