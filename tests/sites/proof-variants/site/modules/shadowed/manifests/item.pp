define shadowed::item (String $note = 'none') {
  file { "/etc/shadowed/${title}": content => $note }
}
