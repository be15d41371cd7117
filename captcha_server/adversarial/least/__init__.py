"""The least noise that fools a classifier: searches around the attacks, and `minimal`."""
