# Five declarations of one kind of export, which reach the other environment by one collector.
class keys {
  $host = $trusted['certname']

  @@sshkey { "${host}_dsa":
    type => 'ssh-dss',
    key  => 'AAAAdsa',
  }
  @@sshkey { "${host}_rsa":
    type => 'ssh-rsa',
    key  => 'AAAArsa',
  }
  @@sshkey { "${host}_p256":
    type => 'ecdsa-sha2-nistp256',
    key  => 'AAAAp256',
  }
  @@sshkey { "${host}_p384":
    type => 'ecdsa-sha2-nistp384',
    key  => 'AAAAp384',
  }
  @@sshkey { "${host}_ed25519":
    type => 'ssh-ed25519',
    key  => 'AAAAed25519',
  }

  Sshkey <<| |>>
}
