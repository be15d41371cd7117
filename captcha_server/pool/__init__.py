"""Tiles: planning which to make, admitting them, retiring them, and the schedule that drives it."""
