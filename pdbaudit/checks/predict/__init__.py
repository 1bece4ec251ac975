"""Predictions of each node's next compile: what it will collect, and what will stop it.

PuppetDB stores nothing of a failed compile, so failures must be worked out from the stored
catalogs and the manifests. The checks and `simulate` both start from `next_run.NextRun`.
"""
