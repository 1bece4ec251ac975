Defaulted::Item { tag => ['one', 'two'] }

node default {
  $environment = 'of_the_node'
  include arrowed, chained, computed, defaulted, inner, listed, maybe
  include realized, retagged, shadowed, spelt
}
