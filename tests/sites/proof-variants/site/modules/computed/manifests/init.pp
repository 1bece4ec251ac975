# The tag comes from a default that differs between nodes.
class computed {
  Computed::Item { tag => ['all', $trusted['hostname']] }
  @@computed::item { $trusted['certname']: }
  Computed::Item <<| tag == 'all' |>>
}
