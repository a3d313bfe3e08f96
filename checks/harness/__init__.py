"""What the kernel checks and the patch tests share."""
