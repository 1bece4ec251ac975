class role::balancer {
  include profile::base
  include profile::balancer
}
