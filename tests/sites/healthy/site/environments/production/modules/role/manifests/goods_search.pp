class role::goods_search {
  include profile::base
  class { 'profile::search': cluster => 'goods' }
}
