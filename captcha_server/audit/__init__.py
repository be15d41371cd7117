"""Solvers that play the pool offline, and the gate that a recipe must pass before it serves."""
