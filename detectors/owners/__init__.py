"""Which pod owns a process or a GPU, from the host and its kubelet alone."""
