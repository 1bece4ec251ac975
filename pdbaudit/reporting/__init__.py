"""Scheduled reports: what each run remembers, and what has changed since the last."""
