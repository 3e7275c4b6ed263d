"""Training: one loop, with a loss for each family. Needs torch."""
