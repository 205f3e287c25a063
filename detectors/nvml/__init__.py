"""NVML: finding the driver, reading the GPUs through it, and checking what was read."""
