"""The dashboard's jobs that need models. Their results are JSON, with pictures as data URLs."""
