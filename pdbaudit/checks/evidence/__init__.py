"""What several checks, or one long one, read from the fleet."""
