define account (Optional[String] $password = undef, Optional[String] $api_token = undef, Hash $settings = {}) {
  notify { "account ${title}": }
}

class exposed {
  @@account { 'overridden': tag => 'needs_password' }
  @@account { 'with token': api_token => 'tok-4f9a-not-real-77c1', tag => 'plain' }
  @@file { '/etc/keys/deploy':
    content => "-----BEGIN OPENSSH PRIVATE KEY-----\nbm90IGEgcmVhbCBrZXkgYXQgYWxs\n-----END OPENSSH PRIVATE KEY-----\n",
    tag     => 'keys',
  }
}

# The receiver gets the redaction in place of the password.
class lost {
  @@account { 'nested': settings => { 'password' => Sensitive('never-stored-9d2e') }, tag => 'plain' }
}

class harmless {
  @@account { 'no secret': settings => { 'password_min_length' => 12, 'use_token' => true }, tag => 'plain' }
  @@user { 'deploy': password => '$6$c2FsdA$Tm90QVJlYWxIYXNoTm90QVJlYWxIYXNoTm90QVJlYWxIYXNo', tag => 'keys' }
  @@ssh_authorized_key { 'deploy':
    user => 'deploy',
    type => 'ssh-ed25519',
    key  => 'AAAAC3NzaC1lZDI1NTE5AAAAIG5vdCBhIHJlYWwga2V5',
    tag  => 'keys',
  }
  @@file { '/etc/keys/deploy.pub':
    content => "-----BEGIN PUBLIC KEY-----\nbm90IGEgcHVibGljIGtleQ==\n-----END PUBLIC KEY-----\n",
    tag     => 'keys',
  }
  @@concat::fragment { 'client settings':
    target  => '/etc/clients',
    content => "password_file = /etc/keys/password\nprivate_key = /etc/keys/deploy\nPasswordAuthentication no\n",
    tag     => 'clients',
  }
  @@concat::fragment { 'notice':
    target  => '/etc/clients',
    content => "# Sensitive data is kept elsewhere. Deferred jobs run at night.\n",
    tag     => 'clients',
  }
  @@concat::fragment { 'banner': target => '/etc/banner', source => '/srv/no-such-banner', tag => 'banner' }
}

class database {
  Account <<| tag == 'needs_password' |>> { password => 'not-real-0verride' }
  Account <<| tag == 'plain' |>>
  File <<| tag == 'keys' |>>
  User <<| tag == 'keys' |>>
  Ssh_authorized_key <<| tag == 'keys' |>>
  concat { '/etc/clients': }
  Concat::Fragment <<| tag == 'clients' |>>
}

class login {
  concat { '/etc/banner': }
  Concat::Fragment <<| tag == 'banner' |>>
}

node 'app.example.com' { include exposed, lost, harmless }
node 'db.example.com' { include database }
node 'login.example.com' { include login }
