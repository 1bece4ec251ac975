# Two clusters run this profile, and each collects by its own tag.
class profile::search (String $cluster) {
  $config = '/etc/search/search.ini'

  service { 'search': ensure => running }
  concat { $config: warn => true, notify => Service['search'] }

  concat::fragment { 'search node':
    target  => $config,
    order   => '01',
    content => "[node]\ncluster = ${cluster}\nnode.id = ${facts['n']}\n",
  }

  @@concat::fragment { "search peer ${trusted['certname']}":
    target  => $config,
    content => "[peer ${trusted['hostname']}]\naddress = ${ipaddress}\nport = 9300\n",
    tag     => ['search', "search_${cluster}"],
  }
  Concat::Fragment <<| tag == "search_${cluster}" |>>

  @@firewall::rule { "search from ${trusted['certname']}":
    port   => 9300,
    source => $ipaddress,
    tag    => "search_${cluster}",
  }
  Firewall::Rule <<| tag == "search_${cluster}" |>>

  class { 'backup::client': paths => ['/var/lib/search'] }
  monitoring::check { 'search': command => 'check_tcp!9200' }
}
