define archive::account (String $password) {}
