# The tags come from a default in site.pp.
class defaulted {
  @@defaulted::item { $trusted['certname']: }
  Defaulted::Item <<| tag == 'two' |>>
}
