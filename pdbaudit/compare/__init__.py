"""Two fleets, or a fleet and a remembered one, matched by names."""
