"""The kernel log, live and saved."""
