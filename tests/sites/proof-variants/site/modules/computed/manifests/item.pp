define computed::item (String $note = 'none') {
  file { "/etc/computed/${title}": content => $note }
}
