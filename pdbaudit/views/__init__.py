"""What commands show of a fleet, before it has a format."""
