class monitoring::server {
  service { 'icinga2': ensure => running }
  concat { '/etc/icinga2/services.conf': }

  Monitoring::Host <<| |>> ~> Service['icinga2']
  Monitoring::Service <<| tag == 'monitoring' |>>

  @@firewall::rule { "agent from ${trusted['certname']}":
    port   => 5665,
    source => $ipaddress,
    tag    => 'from_monitor',
  }
}
