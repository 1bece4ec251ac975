class balance::member (String $pool, Integer $weight = 1) {
  @@balance::backend { $trusted['certname']: pool => $pool, weight => $weight }
}
