class role::log_search {
  include profile::base
  class { 'profile::search': cluster => 'logs' }
}
