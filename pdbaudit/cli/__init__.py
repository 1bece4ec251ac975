"""Thin click commands. They import the analysis only when they run, so --help stays quick."""
