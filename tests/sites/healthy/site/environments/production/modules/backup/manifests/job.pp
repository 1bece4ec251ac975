# The server answers each job with a key that only that client takes.
define backup::job (Array[String] $paths, String $password_file) {
  concat::fragment { "backup ${title}":
    target  => '/etc/backup/jobs.ini',
    content => "[${title}]\npaths = ${paths.join(' ')}\npassword_file = ${password_file}\n",
  }

  @@ssh_authorized_key { "backup of ${title}":
    user => 'root',
    type => 'ssh-ed25519',
    key  => "AAAAC3NzaC1lZDI1NTE5AAAAI${md5($title)}",
    tag  => "backup_of_${title}",
  }
}
