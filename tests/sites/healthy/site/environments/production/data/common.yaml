# Debian 13's ssh module lacks its hiera.yaml, and so its own defaults.
ssh::knownhosts::collect_enabled: true
ssh::server_options: {}
ssh::client_options: {}
ssh::client::ssh_config: /etc/ssh/ssh_config
ssh::client::default_options: {}
