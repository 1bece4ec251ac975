class profile::balancer {
  class { 'haproxy':
    global_options => { 'daemon' => '', 'maxconn' => '4000' },
  }

  haproxy::listen { 'shop': ipaddress => $ipaddress, ports => '80' }
  haproxy::listen { 'api': ipaddress => $ipaddress, ports => '8443' }

  firewall::rule { 'public': port => 80 }
  monitoring::check { 'haproxy': command => 'check_http' }
}
