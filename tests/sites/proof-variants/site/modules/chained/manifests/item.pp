define chained::item (String $note = 'none') {
  file { "/etc/chained/${title}": content => $note }
}
