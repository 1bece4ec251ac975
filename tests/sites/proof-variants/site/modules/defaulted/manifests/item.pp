define defaulted::item (String $note = 'none') {
  file { "/etc/defaulted/${title}": content => $note }
}
