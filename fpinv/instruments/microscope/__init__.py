"""What only real LED arrays need: cleaning frames, calibration and tiles."""
