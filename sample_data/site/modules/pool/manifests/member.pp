class pool::member (String $pool) {
  @@concat::fragment { "server ${trusted['hostname']}":
    tag     => $pool,
    target  => '/etc/haproxy/haproxy.cfg',
    order   => '20',
    content => "  server ${trusted['hostname']} ${facts['address']}:8080 check\n",
  }
}
