# The collector replaces the tag of the node's own export.
class retagged {
  @@retagged::item { $trusted['certname']: }
  Retagged::Item <<| |>> { tag => 'taken' }
}
