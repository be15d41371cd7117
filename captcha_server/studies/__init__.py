"""Timing people on recipes: designs, stimuli, sittings, analysis and export."""
