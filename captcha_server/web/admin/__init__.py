"""The dashboard. It is an application of its own, so that its cookie and its guards touch nothing else."""

from captcha_server.web.admin.app import create_dashboard

__all__ = ["create_dashboard"]
