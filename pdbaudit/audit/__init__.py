"""An audit: load a fleet, run the checks, apply the policy, and select. Start at run.py."""
