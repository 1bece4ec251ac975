define balance::listen (Integer $port) {
  Balance::Backend <<| pool == $title |>>
}
