define member (String $pool, String $file, String $order, String $line = "  server ${title}") {
  concat::fragment { "member ${title}": target => $file, order => $order, content => "${line}\n" }
}

# Wrong: '20-shop-willow' sorts after '20-shop-admin-00'.
define dashed {
  concat::fragment { "dashed ${title} head": target => '/etc/dashed', order => "20-${title}-00", content => "listen ${title}\n" }
  Member <<| pool == $title and file == '/etc/dashed' |>>
}

# Right: a space sorts before anything in a name.
define spaced {
  concat::fragment { "spaced ${title} head": target => '/etc/spaced', order => "20-${title} 0", content => "pool ${title} {\n" }
  concat::fragment { "spaced ${title} foot": target => '/etc/spaced', order => "20-${title} 2", content => "}\n" }
  Member <<| pool == $title and file == '/etc/spaced' |>>
}

# Right: the file has no sections, and each line names its pool.
define flat {
  concat::fragment { "flat ${title}": target => '/etc/flat', order => "10-${title}", content => "pool ${title}\n" }
  Member <<| pool == $title and file == '/etc/flat' |>>
}

# Right: the first instance collects them all, and each sorts under the pool that it asks for.
define greedy {
  concat::fragment { "greedy ${title}": target => '/etc/greedy', order => "${title} 0", content => "listen ${title}\n" }
  Member <<| file == '/etc/greedy' |>>
}

node 'balancer.example.com' {
  $pools = ['shop', 'shop-admin', 'wiki']
  concat { ['/etc/dashed', '/etc/spaced', '/etc/flat', '/etc/greedy']: }
  dashed { $pools: }
  spaced { $pools: }
  flat { $pools: }
  greedy { $pools: }
}

node default {
  $me = $trusted['hostname']
  $pool = $facts['pool']
  @@member { "dashed ${me}": pool => $pool, file => '/etc/dashed', order => "20-${pool}-${me}" }
  @@member { "spaced ${me}": pool => $pool, file => '/etc/spaced', order => "20-${pool} 1 ${me}" }
  @@member { "flat ${me}": pool => $pool, file => '/etc/flat', order => '20', line => "member ${pool} ${me}" }
  @@member { "greedy ${me}": pool => $pool, file => '/etc/greedy', order => "${pool} 1" }
}
