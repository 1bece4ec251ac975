class role::backup {
  include profile::base
  include backup::server
}
