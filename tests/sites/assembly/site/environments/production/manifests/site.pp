class source {
  $host = $trusted['hostname']

  $numbers = {
    'integer' => $facts['n'],
    'string'  => String($facts['n']),
    'padded'  => '09',
    'Tie'     => '5',
    'tie'     => '5',
    'split'   => "5___${facts['n']}",
  }
  $words = { 'word' => 'b', 'Upper' => 'B', 'mixed' => "${facts['n']}-a", 'prefix' => 'b_' }

  # Ties go by title. A numeric concat fails on the agent if it has both numbers and words.
  $files = { 'alpha' => $numbers + $words, 'numeric' => $numbers, 'numeric-words' => $words }
  $files.each |$file, $orders| {
    $orders.each |$kind, $order| {
      @@concat::fragment { "${file} ${kind} ${host}":
        target  => "/etc/${file}",
        order   => $order,
        content => "${kind} ${order} ${host}\n",
        tag     => 'parts',
      }
    }
  }

  @@concat::fragment {
    default: tag => 'parts';
    "before header ${host}": target => '/etc/warned', order => '-1', content => "before ${host}\n";
    "after header ${host}": target => '/etc/warned', content => "after ${host}\n";
    "open ${host}": target => '/etc/ended', content => "open ${host}";
    "closed ${host}": target => '/etc/ended', content => "closed ${host}\n\n";
    "joined ${host}": target => '/etc/joined', content => "${host},";
    "crlf ${host}": target => '/etc/crlf', content => "café ${host}\r\nsecond\r\nlone\rreturn ${host}\r";
    "by title ${host}": target => 'aimed', content => "title ${host}\n";
    "by path ${host}": target => '/etc/aimed', content => "path ${host}\n";
    # Both targets become the tag _etc_by_tag.
    "by tag ${host}": target => '/etc/by tag', content => "tag ${host}\n";
  }

  @@concat_fragment { "native by path ${host}":
    target  => '/etc/native',
    order   => $facts['n'],
    content => "path ${host}\n",
    tag     => 'native_parts',
  }
  @@concat_fragment { "native by tag ${host}":
    target  => 'no such title',
    content => "tag ${host}\n",
    tag     => 'native_file',
  }
}

class sink {
  concat { '/etc/alpha': }
  concat { ['/etc/numeric', '/etc/numeric-words']: order => 'numeric' }
  concat { '/etc/warned': warn => "; Managed by Puppet\n; Ask before editing\n" }
  concat { '/etc/ended': ensure_newline => true, warn => '# no newline of its own' }
  concat { '/etc/joined': }
  concat { '/etc/crlf': ensure_newline => true }
  concat { 'aimed': path => '/etc/aimed' }
  concat { '/etc/by/tag': }
  concat { '/etc/empty': }
  Concat::Fragment <<| tag == 'parts' |>>

  # The native type sorts numerically by default, the define alphabetically.
  concat_file { 'native': path => '/etc/native', tag => 'native_file' }
  concat_fragment { 'native own': target => 'native', order => '2', content => "own\n" }
  Concat_fragment <<| tag == 'native_parts' or tag == 'native_file' |>>
}

node /^x/ { include source }
node 'sink.example.com' { include sink }
