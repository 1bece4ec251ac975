profile::front::pools:
  market: {port: 80}
