"""This package compares two fleets, for `diff`, `simulate` and `preview`."""
