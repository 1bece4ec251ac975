class profile::base {
  include ssh
  include firewall
  include monitoring::agent

  @@host { $trusted['certname']:
    ip           => $ipaddress,
    host_aliases => [$trusted['hostname']],
    tag          => 'internal',
  }
}
