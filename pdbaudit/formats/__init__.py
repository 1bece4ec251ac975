"""Reads other programs' configuration files, to tell which settings may have only one value."""
