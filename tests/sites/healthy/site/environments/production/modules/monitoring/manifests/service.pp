define monitoring::service (String $host, String $command, Integer $interval = 60) {
  concat::fragment { "service ${title}":
    target  => '/etc/icinga2/services.conf',
    content => @("OBJECT"),
      object Service "${title}" {
        host_name = "${host}"
        check_command = "${command}"
        check_interval = ${interval}
      }
      | OBJECT
  }
}
