class role::web {
  include host_keys

  class { 'pool::member':
    pool => $facts['pool'],
  }
}
