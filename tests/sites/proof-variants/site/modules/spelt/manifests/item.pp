define spelt::item (String $note = 'none') {
  file { "/etc/spelt/${title}": content => $note }
}
