class balance (String $pool) {
  class { 'balance::member': pool => $pool }
}
