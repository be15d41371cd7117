"""Timing people on recipes: designs, stimuli, participation, analysis and export."""
