"""Assembling challenges, grading answers and verifying tokens, for sites."""
