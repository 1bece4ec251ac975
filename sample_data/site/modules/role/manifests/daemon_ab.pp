class role::daemon_ab {
  include host_keys
  include daemon::a
  include daemon::b
}
