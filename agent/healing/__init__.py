"""From an isolated node to one that is back in service: the decisions, and the loop that acts."""
