class web {
  $host = $trusted['hostname']
  package { 'agent': }

  @@file { '/etc/checks/web': content => $host, tag => 'check' }
  @@exec { "register ${host}": command => '/bin/true', tag => 'register', require => Package['agent'] }

  # One title too, but only a class that no node includes would take both.
  @@notify { 'inventory': message => $host }
}

class monitor { File <<| tag == 'check' |>> }
class registry { Exec <<| tag == 'register' |>> }
class unused { Notify <<| |>> }

node /^web/ { include web }
node 'monitor.example.com' { include monitor }
node 'registry.example.com' { include registry }
