class backup::client (Array[String] $paths) {
  @@backup::job { $trusted['certname']:
    paths         => $paths,
    password_file => "/etc/backup/secrets/${trusted['hostname']}",
  }

  Ssh_authorized_key <<| tag == "backup_of_${trusted['certname']}" |>>
}
