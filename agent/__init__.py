"""What to do about a finding. The modules are internal: the command line is the interface."""
