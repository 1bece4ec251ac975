# An exported define's defaults are not stored, so a collector's filter cannot match them.

define backend (String $pool = 'main') {
  file { "/etc/backends/${title}": content => "${pool}\n" }
}

define probe (String $zone = 'inside') {
  file { "/etc/probes/${title}": content => "${zone}\n" }
}

# web2 has no pool fact, and leaves the parameter at its default.
class web {
  $given = $facts.filter |$name, $value| { $name == 'pool' }
  @@backend { $trusted['hostname']: * => $given }
  @@probe { "http ${trusted['hostname']}": }
}

# On spare-lb the first collector takes nothing, but it works on lb. Nobody exports a Host.
class balancer {
  Backend <<| pool == $facts['pool'] |>>
  Host <<| tag == 'balancer' |>>
}

class monitor {
  Probe <<| zone == 'inside' |>>
}

node /^web/ { include web }
node /lb/ { include balancer }
node 'monitor.example.com' { include monitor }
