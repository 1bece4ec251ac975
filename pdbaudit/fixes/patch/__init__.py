"""The proven fixes as one patch."""
