"""A real control plane on loopback, and stand-ins for the GPU and the kubelet."""
