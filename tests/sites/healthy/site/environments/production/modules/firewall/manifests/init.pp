class firewall {
  service { 'nftables': ensure => running }
  concat { '/etc/nftables.d/input.nft': notify => Service['nftables'] }

  firewall::rule { 'ssh': port => 22 }
}
