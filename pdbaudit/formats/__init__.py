"""What the text of a configuration file means."""
