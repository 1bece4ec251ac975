class role::monitor {
  include profile::base
  include monitoring::server
}
