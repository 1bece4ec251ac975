# The fragment's title leaves out the member's own.
define pool_member (String $side) {
  concat::fragment { 'pool member': target => '/etc/pool', content => "${title}\n" }
}

# This one's does not.
define peer () {
  concat::fragment { "line of ${title}": target => '/etc/peers', content => "${title}\n" }
}

class source {
  $host = $trusted['hostname']

  # Two titles, one path.
  @@file { "banner of ${host}": path => '/etc/banner', content => "${host}\n", tag => 'banner' }

  @@pool_member { "member ${host}": side => $facts['side'], tag => 'pool' }
  @@peer { "peer ${host}": tag => 'peers' }

  # One title, and one path under two titles: the tags keep both pairs apart.
  @@file { '/etc/primary': content => "${host}\n", tag => "side_${facts['side']}" }
  @@file { "motd of ${host}": path => '/etc/motd', content => "${host}\n", tag => "side_${facts['side']}" }
}

# Each side expands one member, so the stored catalogs show that both hold the same fragment.
class one_side {
  concat { ['/etc/pool', '/etc/peers']: }
  Pool_member <<| side == $facts['side'] |>>
  Peer <<| tag == 'peers' |>>
  File <<| tag == "side_${facts['side']}" |>>
}

class whole_pool {
  concat { '/etc/pool': }
  Pool_member <<| tag == 'pool' |>>
}

class banners {
  File <<| tag == 'banner' |>>
}

class gateway {
  @@host { 'gateway': ip => '192.0.2.1', comment => $trusted['hostname'], tag => 'gateway' }
}

# Its only node has never compiled, so no catalog shows this collector.
class resolver {
  Host <<| tag == 'gateway' |>>
}

node 'first.example.com', 'second.example.com' { include source }
node 'left.example.com', 'right.example.com' { include one_side }
node /^gate/ { include gateway }
node 'banners.example.com' { include banners }
node 'pool.example.com' { include whole_pool }
node 'fresh.example.com' { include resolver }
