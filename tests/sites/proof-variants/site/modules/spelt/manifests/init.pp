# A relationship spells a copy in a string.
class spelt (String $peer = 'a1') {
  @@spelt::item { $trusted['certname']: }
  Spelt::Item <<| |>>
  notify { 'spelt': before => "Spelt::Item[${peer}.example.com]" }
}
