"""The fleet: what the catalogs hold, and the trail from each export to its copies."""
