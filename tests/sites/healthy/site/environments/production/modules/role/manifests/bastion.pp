class role::bastion {
  include profile::base

  Host <<| tag == 'internal' |>>
}
