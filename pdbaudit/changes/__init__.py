"""This package compares a fleet before and after a change, and judges the difference."""
