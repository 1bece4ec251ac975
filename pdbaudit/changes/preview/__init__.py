"""This package finds what a change to the code would do, by compiling it with Puppet."""
