"""What the commands print.

Each subject (findings, flows and exports, collectors, blame, differences, graph, query) has a
file with its rows and its table for people. `writer` turns any rows into CSV or JSON.
"""
