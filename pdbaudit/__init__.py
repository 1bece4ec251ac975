"""pdbaudit audits Puppet's exported resources: who sent what to whom, and should they have?

All its code uses these words:

- An *export* is a resource declared with `@@`, and its *exporter* is the node that declares it.
- A *copy* is an export as it stands in the catalog of another node, the *receiver*.
- A *flow* is one export reaching one receiver. It is *traced* if the copy's export is known.
- A *family* is the exports that one declaration makes on all nodes, for one target.
- A *route* is the flows of one family that one class, define or node block collects.
- A *run* of a collector is that collector on one node, with that node's values filled in.
- A *finding* has one cause and one fix, and an *occurrence* for each place where it holds. Its
  *rows* are the flows, exports or collectors that it is about.
- A *leak* is a flow that reaches the wrong node. *Peers* are nodes that both export and collect.
- A *guess* is a reason why a finding may be meant. It lowers the finding to `info`.
"""
