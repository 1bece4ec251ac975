class monitoring::agent {
  @@monitoring::host { $trusted['certname']:
    address => $ipaddress,
    tag     => ['monitoring', $trusted['certname']],
  }

  monitoring::check { 'disk': command => 'check_disk' }
  Firewall::Rule <<| tag == 'from_monitor' |>>
}
