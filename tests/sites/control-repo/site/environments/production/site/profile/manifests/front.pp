class profile::front {
  $pools = lookup('profile::front::pools')
  create_resources('balance::listen', $pools)
}
