"""Compiling a graph and running the result, one file for each backend."""
