define share::mount (String $mountpoint = $title) {
  file { "mount point of ${title}": ensure => directory, path => $mountpoint }
}

define job (String $host, Optional[String] $queue) {
  file { "/etc/jobs/${title}": content => "${host} ${queue}\n" }
}

define entry (String $list) {
  concat::fragment { "entry ${title}": target => "/etc/lists/${list}", content => "${title}\n" }
}

node 'wrong.example.com' {
  @@share::mount { 'homes from wrong': }
  @@file { 'motd of wrong': content => "hello\n", tag => 'motd' }
  # An Optional type is no default, and PuppetDB drops the undef.
  @@job { 'no queue': host => 'wrong', queue => undef, tag => 'strict' }
  @@concat::fragment { 'comma': target => '/etc/a,b', content => "x\n", tag => 'plain' }
  @@entry { 'equals': list => 'a=b' }
}

node 'right.example.com' {
  @@share::mount { 'media from right': mountpoint => '/mnt/media' }
  @@share::mount { '/mnt/music': }
  @@file { 'motd of right': path => '/etc/motd.d/right', content => "hello\n", tag => 'motd' }
  @@file { 'moved by its collector': content => "hello\n", tag => 'moved' }
  @@concat::fragment { 'spaces': target => '/etc/a b+(c)', content => "x\n", tag => 'spaced' }
}

node 'desk.example.com' {
  Share::Mount <<| |>>
  File <<| tag == 'motd' |>>
}
node 'strict.example.com' { Job <<| tag == 'strict' |>> }
node 'older.example.com' { Job <<| tag == 'older' |>> }
node 'plain.example.com' { Concat::Fragment <<| tag == 'plain' |>> }
node 'lists.example.com' { Entry <<| |>> }

node 'lenient.example.com' {
  Job { host => 'lenient' }
  Job <<| tag == 'overridden' |>> { queue => 'b' }
  Job <<| tag == 'defaulted' |>>
  File <<| tag == 'moved' |>> { path => '/etc/moved' }
  concat { '/etc/a b+(c)': }
  Concat::Fragment <<| tag == 'spaced' |>>
}
