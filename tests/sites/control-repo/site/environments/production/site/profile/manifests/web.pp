class profile::web {
  include balance
  include archive::client
  archive::job { 'logs': }
  archive::job { "${trusted['certname']}-etc": }
}
