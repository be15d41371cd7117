"""The generator process: its Huey tasks, and the jobs that operators ask of it."""
