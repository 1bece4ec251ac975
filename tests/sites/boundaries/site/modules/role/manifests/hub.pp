class role::hub {
  $tier = $environment ? { 'staging' => 'staging', default => 'live' }

  File <<| tag == "tier_${tier}" |>>

  # Each is addressed to one node, and reaches only that node.
  if $tier == 'live' {
    ['app1.example.com', 'app3.example.com'].each |$app| {
      @@notify { "welcome ${app}": tag => "for_${app}" }
    }
  }
}
