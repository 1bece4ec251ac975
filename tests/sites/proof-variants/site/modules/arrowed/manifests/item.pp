define arrowed::item (String $note = 'none') {
  file { "/etc/arrowed/${title}": content => $note }
}
