"""The command line. main.py lists the commands, and each of them calls into the lower layers.

A command imports those layers inside its function, so that --help does not wait for numpy.
"""
