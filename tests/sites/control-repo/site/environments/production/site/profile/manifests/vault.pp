class profile::vault {
  include archive::server
}
