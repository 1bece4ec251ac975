class role::balancer {
  include host_keys
  include pool::balancer
}
