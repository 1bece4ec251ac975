define maybe::item (String $note = 'none') {
  file { "/etc/maybe/${title}": content => $note }
}
