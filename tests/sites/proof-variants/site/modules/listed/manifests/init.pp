# The tags span lines. The only reference is to the node's own export.
class listed {
  @@listed::item { $trusted['certname']:
    tag => [
      'one', # the old name
      'two', # the new name
    ],
  }
  Listed::Item <<| tag == 'two' |>>
  notify { 'listed': require => Listed::Item[$trusted['certname']] }
}
