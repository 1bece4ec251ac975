class profile::app (String $service, Integer $port, String $database) {
  package { $service: }
  -> file { "/etc/${service}.conf": content => "port = ${port}\n", tag => 'app_config' }
  service { $service: ensure => running }
  File <| tag == 'app_config' |> ~> Service[$service]

  @@haproxy::balancermember { "${service}-${trusted['hostname']}":
    listening_service => $service,
    server_names      => $trusted['hostname'],
    ipaddresses       => $ipaddress,
    ports             => String($port),
    options           => 'check',
  }

  @@firewall::rule { "postgres from ${trusted['certname']}":
    port   => 5432,
    source => $ipaddress,
    tag    => "db_client_${database}",
  }

  monitoring::check { $service: command => "check_http!${port}" }
}
