"""What we know of AMD GPUs, and of those in this machine. It needs only the standard library."""
