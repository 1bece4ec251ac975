"""This package finds a fix for a leak, proves it, and writes it as a patch."""
