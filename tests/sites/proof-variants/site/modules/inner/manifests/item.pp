define inner::item (String $note = 'none') {
  file { "/etc/inner/${title}": content => $note }
}
