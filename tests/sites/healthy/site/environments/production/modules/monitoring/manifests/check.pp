define monitoring::check (String $command) {
  @@monitoring::service { "${trusted['certname']}!${title}":
    host    => $trusted['certname'],
    command => $command,
    require => Monitoring::Host[$trusted['certname']],
    notify  => Service['icinga2'],
    tag     => 'monitoring',
  }
}
