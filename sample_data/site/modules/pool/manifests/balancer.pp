class pool::balancer {
  concat { '/etc/haproxy/haproxy.cfg': }

  concat::fragment { 'listen shop':
    target  => '/etc/haproxy/haproxy.cfg',
    order   => '10',
    content => "listen shop\n  bind ${facts['address']}:80\n",
  }

  # A collector takes exports from every environment, staging too.
  Concat::Fragment <<| tag == 'shop' |>>
}
