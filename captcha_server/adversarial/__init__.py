"""The engine: batched tensors in and out, on any device. It knows nothing of Flask or the database."""
