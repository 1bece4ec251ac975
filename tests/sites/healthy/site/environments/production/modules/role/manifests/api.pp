class role::api {
  include profile::base
  class { 'profile::app': service => 'api', port => 9000, database => 'billing' }
}
