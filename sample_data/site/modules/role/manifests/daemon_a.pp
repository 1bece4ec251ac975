class role::daemon_a {
  include host_keys
  include daemon::a
}
