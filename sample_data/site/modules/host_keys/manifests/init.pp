# Every node knows the host keys of its own environment.
class host_keys {
  @@sshkey { $trusted['certname']:
    type => 'ssh-ed25519',
    key  => "AAAAC3NzaC1lZDI1NTE5AAAAI${md5($trusted['certname'])}",
    tag  => "host_key_${environment}",
  }

  Sshkey <<| tag == "host_key_${environment}" |>>
}
