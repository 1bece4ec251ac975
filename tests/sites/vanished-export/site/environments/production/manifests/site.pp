node /^web/ {
  if $facts['port'] {
    @@concat::fragment { "server ${trusted['hostname']}":
      target  => '/etc/pool',
      content => "server ${trusted['certname']}:${facts['port']}\n",
      tag     => 'shop',
    }
  }
}

node 'lb.example.com' {
  concat { '/etc/pool': }
  Concat::Fragment <<| tag == 'shop' |>>
}
