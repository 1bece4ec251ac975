# Stand-ins for the facts that the ssh module reads.
$ipaddress = "192.0.2.${facts['n']}"
$interfaces = 'eth0,lo'
$ipaddress_eth0 = $ipaddress
$ipaddress6_eth0 = undef
$sshrsakey = "AAAAB3NzaC1yc2EAAAADAQABAAABAQ${sha256($trusted['certname'])}"
$sshed25519key = "AAAAC3NzaC1lZDI1NTE5AAAAI${md5($trusted['certname'])}"
$sshdsakey = undef
$sshecdsakey = undef

File { owner => 'root', group => 'root' }

node default {
  include "role::${trusted['extensions']['pp_role']}"
}
