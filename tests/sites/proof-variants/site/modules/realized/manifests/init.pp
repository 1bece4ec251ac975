# realize() names a copy.
class realized {
  @@realized::item { $trusted['certname']: }
  Realized::Item <<| |>>
  realize Realized::Item['a1.example.com']
}
