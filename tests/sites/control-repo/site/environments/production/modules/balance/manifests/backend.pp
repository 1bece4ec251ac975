define balance::backend (String $pool, Integer $weight) {}
