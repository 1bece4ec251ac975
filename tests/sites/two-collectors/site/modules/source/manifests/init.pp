class source {
  @@concat::fragment { "entry ${trusted['hostname']}":
    target  => '/etc/entries',
    content => "${trusted['certname']}\n",
    tag     => ['entry', $facts['side']],
  }

  if $environment == 'production' {
    @@host { $trusted['certname']: ip => '192.0.2.1' }
    @@notify { "hello from ${trusted['hostname']}": }
  }
}
