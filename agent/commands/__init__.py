"""A module named for each subcommand, and what they share."""
