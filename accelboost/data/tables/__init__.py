"""Input handling: converts arrays, data frames and sparse matrices to numeric features."""
