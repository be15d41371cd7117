"""Backups, saved pools and exports. The first two are SQLite files with the database's own schema."""
