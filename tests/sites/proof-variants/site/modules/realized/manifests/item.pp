define realized::item (String $note = 'none') {
  file { "/etc/realized/${title}": content => $note }
}
