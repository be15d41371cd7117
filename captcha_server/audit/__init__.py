"""Solvers that play the pool offline, and the approval that a recipe needs before it serves."""
