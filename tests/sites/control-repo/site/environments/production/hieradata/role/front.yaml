profile::front::pools:
  shop: {port: 80}
