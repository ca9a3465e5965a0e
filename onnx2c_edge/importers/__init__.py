"""Reads a model from its file, with a package for each format."""
