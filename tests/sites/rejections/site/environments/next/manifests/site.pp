# An exporter holds its exports to its own version of the define.
define job (String $host = 'any', String $queue = 'main', Integer $retries = 1) {}

node 'ahead.example.com' {
  @@job { 'new option': host => 'ahead', queue => 'a', retries => 3, tag => 'older' }
  @@job { 'queue by override': host => 'ahead', tag => 'overridden' }
  @@job { 'host by default': queue => 'a', tag => 'defaulted', noop => true }
}
