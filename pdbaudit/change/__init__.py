"""What a change to a collector or an export would do, and fixes that are proven with it."""
