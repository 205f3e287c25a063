"""The config file: its keys and its loading."""
