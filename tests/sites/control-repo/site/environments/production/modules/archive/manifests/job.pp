define archive::job {
  @@archive::fileset { "${title}-files": }
  @@archive::run { $title: client => $trusted['certname'] }
}
