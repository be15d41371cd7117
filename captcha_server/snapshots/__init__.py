"""Backups and saved pools. Each is one SQLite file with the database's own schema."""
