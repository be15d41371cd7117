"""The operator's own pictures: importing and editing them, and their categories and decoys."""
