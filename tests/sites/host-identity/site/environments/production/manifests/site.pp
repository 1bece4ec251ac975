# No header, but the key names one host.
class replica {
  concat { '/etc/mysql/conf.d/replica.cnf': }
  @@concat::fragment { "replica ${trusted['hostname']}":
    target  => '/etc/mysql/conf.d/replica.cnf',
    content => "server_id = ${facts['n']}\n",
    tag     => 'replica',
  }
  Concat::Fragment <<| tag == 'replica' |>>
}

# Two families in one file: the list of servers is for everyone, myid is not.
class quorum {
  concat { '/etc/quorum.cfg': }
  @@concat::fragment { "myid ${trusted['hostname']}":
    target  => '/etc/quorum.cfg',
    content => "myid=${facts['n']}\n",
    tag     => 'quorum',
  }
  @@concat::fragment { "voter ${trusted['hostname']}":
    target  => '/etc/quorum.cfg',
    content => "server.${facts['n']}=${trusted['certname']}:2888:3888\n",
    tag     => 'quorum',
  }
  Concat::Fragment <<| tag == 'quorum' |>>
}

# The export is the wrapper; the evidence is the fragment inside it.
define agent_identity (String $host) {
  concat::fragment { "agent section ${host}":
    target  => '/etc/agent.ini',
    content => "[agent]\nname = ${host}\n",
  }
}

class agent {
  concat { '/etc/agent.ini': }
  @@agent_identity { "identity ${trusted['hostname']}": host => $trusted['hostname'] }
  Agent_identity <<| |>>
}

# systemd adds up the values of these keys.
class mounts {
  $unit = '/etc/systemd/system/sync.service.d/peers.conf'
  concat { $unit: }
  @@concat::fragment { "mount ${trusted['hostname']}":
    target  => $unit,
    tag     => 'mounts',
    content => @("UNIT"),
      [Unit]
      After=srv-${trusted['hostname']}.mount
      Wants=srv-${trusted['hostname']}.mount
      [Service]
      Environment=PEER_${facts['n']}=${trusted['certname']}
      ExecStartPre=/usr/bin/test -d /srv/${trusted['hostname']}
      ReadWritePaths=/srv/${trusted['hostname']}
      | UNIT
  }
  Concat::Fragment <<| tag == 'mounts' |>>
}

# With no header, a key that does not name one host is a list.
class gossip {
  concat { '/etc/gossip.conf': }
  @@concat::fragment { "seed ${trusted['hostname']}":
    target  => '/etc/gossip.conf',
    content => "seed = ${trusted['certname']}\n",
    tag     => 'gossip',
  }
  Concat::Fragment <<| tag == 'gossip' |>>
}

# The section repeats, but all agree on the key that they share.
class members {
  concat { '/etc/members.ini': }
  @@concat::fragment { "member ${trusted['hostname']}":
    target  => '/etc/members.ini',
    content => "[cluster]\nname = main\n${trusted['hostname']} = 192.0.2.${facts['n']}\n",
    tag     => 'members',
  }
  Concat::Fragment <<| tag == 'members' |>>
}

# This program takes many [relay] sections, which only the policy can tell.
class relays {
  concat { '/etc/relays.ini': }
  @@concat::fragment { "relay ${trusted['hostname']}":
    target  => '/etc/relays.ini',
    content => "[relay]\nvia = ${trusted['certname']}\n",
    tag     => 'relays',
  }
  Concat::Fragment <<| tag == 'relays' |>>
}

node default { include replica, quorum, agent, mounts, gossip, members, relays }
