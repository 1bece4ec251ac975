define retagged::item (String $note = 'none') {
  file { "/etc/retagged/${title}": content => $note }
}
