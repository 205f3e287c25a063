"""Findings in, tiers and faults out. Pure: no clock and no I/O beyond its own tables."""
