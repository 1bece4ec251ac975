define listed::item (String $note = 'none') {
  file { "/etc/listed/${title}": content => $note }
}
