# The collector spans lines, between two arrows.
class arrowed {
  @@arrowed::item { $trusted['certname']: tag => 'near' }
  notify { ['first', 'last']: }
  Notify['first']
  -> Arrowed::Item <<|
    tag == 'near' or # the usual one
    tag == 'far'
  |>> {
    note => 'collected',
  }
  ~> Notify['last']
}
