class checked {
  @@file { "/etc/checks/${trusted['hostname']}": content => "check\n", tag => 'check' }
}

# The arrow also writes notify => Service['app'] into the export, and checks.example.com has no such service.
class restarts {
  service { 'app': }
  File <| |> ~> Service['app']
}

# The folder is collected along with the file that needs it, and the scheduler has the service.
class job {
  $folder = "/etc/jobs/${trusted['hostname']}"
  @@file { $folder: ensure => directory, tag => 'job' }
  @@file { "${folder}/nightly":
    content => "run\n",
    require => File[$folder],
    notify  => Service['scheduler'],
    tag     => 'job',
  }

  # This virtual collector matches no export.
  @file { '/etc/job.conf': content => "on\n", tag => 'settings' }
  File <| tag == 'settings' |>
}

# Meant for the virtual entry, the collector applies the exported one here too.
class named {
  @host { 'scheduler': ip => '192.0.2.1' }
  @@host { "${trusted['hostname']}.jobs": ip => '192.0.2.2', tag => 'job_host' }
  Host <| |>
}

class scheduler {
  service { 'scheduler': }
  File <<| tag == 'job' |>>
  Host <<| tag == 'job_host' |>>
}

node 'app1.example.com' { include checked }
node 'app2.example.com' { include checked, restarts }
node 'job1.example.com' { include job, named }
node 'job2.example.com' { include job }
node 'checks.example.com' { File <<| tag == 'check' |>> }
node 'scheduler.example.com' { include scheduler }
