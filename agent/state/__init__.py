"""What the agent knows about its node, how that changes, and how it is saved."""
