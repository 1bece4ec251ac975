define monitoring::host (String $address) {
  file { "/etc/icinga2/hosts/${title}.conf":
    content => "object Host \"${title}\" {\n  address = \"${address}\"\n}\n",
  }
}
