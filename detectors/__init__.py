"""What is wrong: sources of findings. Nothing here knows of the agent or of Kubernetes."""
