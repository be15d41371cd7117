"""Sources: importing them, their categories and decoys, and the starter corpus."""
