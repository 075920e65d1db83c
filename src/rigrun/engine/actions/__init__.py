"""Actions that rigrun carries out itself."""
