"""A stand-in for the one name that the agent takes from NVIDIA's module of this name."""


class DCGMError(Exception):
    def __init__(self, value):
        super().__init__(f"DCGM status {value}")
        self.value = value
