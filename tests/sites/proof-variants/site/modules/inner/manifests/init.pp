# A resource subscribes to what a copy declares.
class inner {
  @@inner::item { $trusted['certname']: }
  Inner::Item <<| |>>
  notify { 'inner': subscribe => File['/etc/inner/a1.example.com'] }
}
