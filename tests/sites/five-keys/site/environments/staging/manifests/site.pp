include keys
