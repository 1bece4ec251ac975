class profile::database {
  package { 'postgresql': }
  -> service { 'postgresql': ensure => running }

  Firewall::Rule <<| tag == "db_client_${facts['database']}" |>>

  class { 'backup::client': paths => ['/var/lib/postgresql'] }
  monitoring::check { 'postgresql': command => 'check_pgsql' }
}
