class left_half {
  Concat::Fragment <<| tag == 'left' |>>
}

# It matches the left half too, but the collector that runs first has taken that.
class the_rest {
  Concat::Fragment <<| tag == 'entry' |>>
}

define half () {
  Concat::Fragment <<| tag == $title |>>
}

class broad {
  Concat::Fragment <<| target == '/etc/entries' |>>
  Host <<| |>>
  Notify <<| tag == 'source' |>>
}

node /^a/ { include source }

node 'classes.example.com' {
  concat { '/etc/entries': }
  include left_half, the_rest
}

node 'defines.example.com' {
  concat { '/etc/entries': }
  half { ['left', 'right']: }
}

node 'broad.example.com' {
  concat { '/etc/entries': }
  include broad
}
