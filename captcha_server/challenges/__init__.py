"""The way from a proof of work to a verified token, with its sites and limits. Start with flow.py."""
