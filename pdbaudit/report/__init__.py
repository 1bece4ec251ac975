"""This package holds `report`: its state between runs, its folder, its mail and its page."""
