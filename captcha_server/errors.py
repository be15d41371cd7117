class CaptchaError(Exception):
    """A failure that the operator can mend. Its message is one line that names the cause."""
