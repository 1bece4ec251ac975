# The tag is undef.
class maybe (Optional[Array] $tags = undef) {
  @@maybe::item { $trusted['certname']: tag => $tags }
  Maybe::Item <<| |>>
}
