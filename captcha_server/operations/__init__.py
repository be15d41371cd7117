"""The people who run the dashboard: their accounts, and a log of what they changed."""
