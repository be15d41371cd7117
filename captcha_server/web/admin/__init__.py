"""The dashboard, under /admin/."""
