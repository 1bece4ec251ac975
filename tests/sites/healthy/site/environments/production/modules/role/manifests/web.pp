class role::web {
  include profile::base
  class { 'profile::app': service => 'shop', port => 8080, database => 'shop' }
}
