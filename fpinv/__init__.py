"""Fourier ptychography: phaseless low-resolution frames in, one high-resolution image out."""
