class archive::client (String $password) {
  @@archive::account { $trusted['certname']: password => $password }
}
