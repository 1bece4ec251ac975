# An arrow leads from a copy.
class chained {
  @@chained::item { $trusted['certname']: }
  Chained::Item <<| |>>
  Chained::Item['a1.example.com'] -> notify { 'chained': }
}
