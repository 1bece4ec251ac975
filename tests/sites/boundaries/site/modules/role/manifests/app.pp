# A feature branch is tried out in production's tier.
class role::app {
  $tier = $environment ? { 'staging' => 'staging', default => 'live' }

  @@file { "/etc/hub/${trusted['hostname']}": content => "app\n", tag => "tier_${tier}" }
  Notify <<| tag == "for_${trusted['certname']}" |>>
}
