class role::attic {
  @@host { $trusted['certname']: ip => '192.0.2.99' }
}
