class backup::client {
  @@file { "/etc/backup/${trusted['hostname']}": content => "pull\n", tag => 'backup_job' }
}

# Wrong: the backup job inherits 'web' from this class's name.
class profile::web {
  include backup::client
  @@file { "/etc/proxy/${trusted['hostname']}": content => "server\n", tag => 'web' }
  # Right: it relies on the automatic tag, and goes where the tagged one does.
  @@file { "/etc/proxy/${trusted['hostname']}.tls": content => "tls\n" }
}

# Right: the tag is written on the define, for the export inside it.
define route {
  @@file { "/etc/routes/${title}": content => "route\n" }
}

class peers {
  $me = $trusted['hostname']
  concat { ['/etc/two-tags', '/etc/one-tag']: }
  # Wrong: with two tags, `tag !=` does not leave out the node's own export.
  @@concat::fragment { "two ${me}": target => '/etc/two-tags', content => "peer ${me}\n", tag => ['peer', "from_${me}"] }
  Concat::Fragment <<| tag == 'peer' and tag != "from_${me}" |>>
  @@concat::fragment { "one ${me}": target => '/etc/one-tag', content => "peer ${me}\n", tag => "from_${me}" }
  Concat::Fragment <<| target == '/etc/one-tag' and tag != "from_${me}" |>>
}

node /^app/ { include profile::web, peers }
node 'proxy.example.com' { File <<| tag == 'web' |>> }
node 'vault.example.com' {
  route { 'vault': tag => 'web' }
  File <<| tag == 'backup_job' |>>
}
# Right: it asks for both.
node 'mirror.example.com' { File <<| tag == 'web' or tag == 'backup_job' |>> }
