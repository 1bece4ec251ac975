define firewall::rule (Integer $port, String $source = '0.0.0.0/0') {
  concat::fragment { "firewall ${title}":
    target  => '/etc/nftables.d/input.nft',
    content => "ip saddr ${source} tcp dport ${port} accept comment \"${title}\"\n",
  }
}
