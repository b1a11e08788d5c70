"""Finding the true microscope from the stated one."""
