define archive::run (String $client) {}
