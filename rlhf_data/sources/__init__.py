"""Anything a user has, as `Example`s that know their file and row."""
