"""What the commands print.

Each subject (findings, flows, exports, collectors, blame, differences, graph, query) has one file,
with its rows and its table for people. `writer` turns any subject's rows into CSV or JSON.
"""
