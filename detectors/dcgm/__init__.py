"""The health watches of a DCGM host engine."""
