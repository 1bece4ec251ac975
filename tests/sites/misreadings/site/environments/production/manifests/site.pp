class watch::params { $address = $facts['networking']['ip'] }

define watch::check (String $host_name = $facts['networking']['fqdn']) {
  file { "/etc/watch/checks/${title}": content => "host ${host_name}\n" }
}
define watch::host (String $address = $watch::params::address) {
  file { "/etc/watch/hosts/${title}": content => "${title} ${address}\n" }
}
define watch::port (Optional[String] $host = undef) {
  $real_host = pick($host, $trusted['certname'])
  file { "/etc/watch/ports/${title}": content => "${real_host}\n" }
}

# Right: in each of these the default is meant to be the receiver, or is no name of it.
define watch::ping (String $address = $title, String $origin = $facts['networking']['fqdn']) {
  file { "/etc/watch/pings/${title}": content => "${address} from ${origin}\n" }
}
define watch::page (String $page, String $poller = $trusted['certname'], String $zone = $trusted['domain']) {
  file { "/etc/watch/pages/${title}": content => "${page} from ${poller} in ${zone}\n" }
}
define watch::names (Array $names) {
  file { "/etc/watch/names/${title}": content => $names.filter |$name| { $name }.join(' ') }
}

class watched {
  $me = $trusted['hostname']
  $rack = $facts['rack']
  @@watch::check { "omitted_${me}": }
  @@watch::host { $trusted['certname']: }
  @@watch::port { "ssh_${me}": }
  @@host { "host_${me}": ip => "192.0.2.${facts['number']}", host_aliases => [$me, $facts['nickname']] }
  @@file { "/etc/watch/racks/${rack}-${me}": content => "${me}\n", tag => 'rack' }

  @@watch::check { "given_${me}": host_name => $trusted['certname'] }
  @@watch::ping { $trusted['certname']: }
  @@watch::page { "page_${me}": page => '/health' }
  @@watch::names { $me: names => [$me, $facts['nickname']] }
  @@file { "/etc/watch/rows/${pick($facts['rack'], 'none')}-${me}": content => "${me}\n", tag => 'rack' }
}

node /^web/ { include watched }
node 'monitor.example.com' {
  include watch::params
  Watch::Check <<| |>>
  Watch::Host <<| |>>
  Watch::Port <<| |>>
  Watch::Ping <<| |>>
  Watch::Page <<| |>>
  Watch::Names <<| |>>
  Host <<| |>>
  File <<| tag == 'rack' |>>
}
