# The node block has an $environment of its own.
class shadowed {
  @@shadowed::item { $trusted['certname']: }
  Shadowed::Item <<| |>>
}
