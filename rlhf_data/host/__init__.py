"""What talks to the machine: the terminal, files, digests and locks."""
