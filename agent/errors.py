"""The one error that reaches a person."""


class UserError(Exception):
    """Bad input or a bad set-up. The message names the cause and the cure; the exit code is 2."""
